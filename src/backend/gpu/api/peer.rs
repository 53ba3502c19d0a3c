//! Reaching another rank's device memory: by IPC between processes, and by address within one.

use std::ffi::c_int;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::device::primary_context;
use super::{Device, DeviceBuffer, Span};
use crate::backend::Failure;
use crate::backend::gpu::Vendor;
use crate::backend::gpu::sys::hip_sys::{self, Hip, IpcHandle};
use crate::backend::gpu::sys::{Address, CallError, unless};
use crate::topology::BusId;

/// What a peer needs to reach a buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Export {
    Address { address: u64, len: usize },
    Ipc { handle: Vec<u8>, len: usize },
}

impl Export {
    pub fn new(buffer: &DeviceBuffer, one_process: bool) -> Result<Self, Failure> {
        let Span { address, len } = buffer.span();
        if one_process {
            return Ok(Self::Address { address: address.0, len });
        }
        let mut handle = IpcHandle::ZERO;
        // SAFETY: the pointer is to a local, and the address starts an allocation.
        unsafe { buffer.device.hip().ipc_export(&mut handle, address) }
            .map_err(|error| ipc_failure(&buffer.device, &error))?;
        Ok(Self::Ipc { handle: handle.bytes.to_vec(), len })
    }
}

fn ipc_failure(device: &Device, error: &CallError) -> Failure {
    let on_rocm = device.vendor().pick(
        ". That does not mend collectives, because RCCL exports memory within one process too: for those, try another \
         value of HSA_ENABLE_IPC_MODE_LEGACY",
        "",
    );
    Failure::ipc(format!(
        "IPC failed: {error}. This says nothing about the link. For copies, run collbench without a launcher, where one \
         process drives every GPU and needs no IPC{on_rocm}"
    ))
}

/// A peer's buffer. It must be dropped before the peer frees the buffer.
pub struct Import {
    span: Span,
    opened_on: Option<Rc<Device>>,
}

impl Import {
    /// A handle is opened with our own device current, which makes our device the one that copies.
    pub fn new(device: &Rc<Device>, export: &Export) -> Result<Self, Failure> {
        match *export {
            Export::Address { address, len } => {
                Ok(Self { span: Span { address: Address(address), len }, opened_on: None })
            }
            Export::Ipc { ref handle, len } => {
                let bytes = handle[..].try_into().map_err(|_| Failure::error("an IPC handle has the wrong size"))?;
                let (mut address, flags) = (Address::default(), hip_sys::IPC_ENABLE_PEER.of(device.vendor()));
                // SAFETY: the pointer is to a local, and the runtime validates the handle.
                unsafe { device.hip().ipc_open(&mut address, IpcHandle { bytes }, flags) }
                    .map_err(|error| ipc_failure(device, &error))?;
                Ok(Self { span: Span { address, len }, opened_on: Some(device.clone()) })
            }
        }
    }

    pub fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if let Some(device) = &self.opened_on {
            // SAFETY: the mapping is ours.
            device.tidy(|hip| unsafe { hip.ipc_close(self.span.address) });
        }
    }
}

/// Access to the memory of another device of this process. It is given up again, because CUDA allows eight peers.
pub struct PeerAccess {
    device: Rc<Device>,
    peer: c_int,
}

impl PeerAccess {
    /// Both directions are asked, because they can differ, and HIP quietly stages a copy that lacks access.
    pub fn require(device: &Device, peer: BusId) -> Result<(), Failure> {
        for (from, to) in [(device.bus_id, peer), (peer, device.bus_id)] {
            let (hip, runtime, mut can) = (device.hip(), &device.runtime, 0);
            // SAFETY: the pointer is to a local.
            unsafe { hip.can_access_peer(&mut can, runtime.number_of(from)?, runtime.number_of(to)?) }?;
            if can == 0 {
                let call = hip.can_access_peer.name;
                return Err(Failure::no_peer_access(format!("{call} says that {from} cannot reach {to}'s memory")));
            }
        }
        Ok(())
    }

    /// `None` if it was enabled already, such as by RCCL, and so is not ours to give up.
    pub fn enable(device: &Rc<Device>, peer: BusId) -> Result<Option<Self>, Failure> {
        let peer = device.runtime.number_of(peer)?;
        let enabled = unless(hip_sys::PEER_ALREADY_ENABLED.of(device.vendor()), switch(device.hip(), peer, true))?;
        Ok(enabled.then(|| Self { device: device.clone(), peer }))
    }
}

fn switch(hip: &Hip, peer: c_int, on: bool) -> Result<(), CallError> {
    // SAFETY: the number is the runtime's own.
    unsafe {
        match (hip.vendor, on) {
            (Vendor::Rocm, true) => hip.enable_peer_device(peer, 0),
            (Vendor::Rocm, false) => hip.disable_peer_device(peer),
            (Vendor::Cuda, true) => hip.enable_peer_context(primary_context(hip, peer)?, 0),
            (Vendor::Cuda, false) => hip.disable_peer_context(primary_context(hip, peer)?),
        }
    }
}

impl Drop for PeerAccess {
    fn drop(&mut self) {
        self.device.tidy(|hip| switch(hip, self.peer, false));
    }
}
