//! The GPU that this thread drives.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::rc::Rc;

use super::Runtime;
use crate::backend::gpu::Vendor;
use crate::backend::gpu::sys::hip_sys::{self, Hip, Properties, Uuid};
use crate::backend::gpu::sys::{CallError, Constant, Handle, text_in};
use crate::backend::{CallState, Failure};
use crate::record::DeviceDetails;
use crate::topology::BusId;
use crate::units::Bytes;

pub struct Device {
    pub(super) runtime: Runtime,
    pub bus_id: BusId,
    pub details: DeviceDetails,
    /// What to compile for, with HIP's feature flags: `gfx942:sramecc+:xnack-`, `sm_90`.
    pub(super) target: String,
    versions: RefCell<BTreeMap<String, String>>,
}

impl Device {
    /// The current device is a property of the thread, and nothing here changes it again.
    pub fn select(runtime: Runtime, bus_id: BusId) -> Result<Rc<Self>, Failure> {
        let (hip, number) = (&runtime.hip, runtime.number_of(bus_id)?);
        // SAFETY: the number is the runtime's own.
        unsafe {
            match hip.vendor {
                Vendor::Rocm => hip.set_device(number)?,
                Vendor::Cuda => hip.set_context(primary_context(hip, number)?)?,
            }
        }
        let target = target_of(hip, number)?;
        let details = details_of(hip, number, &target)?;
        let mut versions = BTreeMap::from([(hip.vendor.pick("hip", "cuda").to_owned(), runtime.version()?)]);
        log::info!(
            "opened {bus_id}, the runtime's device {number}: {}, {target}",
            details.model.as_deref().unwrap_or("unnamed")
        );
        // Only a driver built outside the kernel's tree has a version of its own.
        let module = hip.vendor.pick("amdgpu", "nvidia");
        if let Ok(version) = std::fs::read_to_string(format!("/sys/module/{module}/version")) {
            versions.insert(module.to_owned(), version.trim().to_owned());
        }
        Ok(Rc::new(Self { runtime, bus_id, details, target, versions: versions.into() }))
    }

    pub(super) fn hip(&self) -> &Hip {
        &self.runtime.hip
    }

    pub fn vendor(&self) -> Vendor {
        self.hip().vendor
    }

    pub fn call_state(&self) -> &CallState {
        &self.hip().call_state
    }

    /// The newest major version of CUDA that the driver can run. A newer toolkit loads, and then fails.
    pub(super) fn newest_toolkit(&self) -> Result<Option<u32>, Failure> {
        Ok(self.vendor().pick(None, Some(self.runtime.version_code()? / 1000)))
    }

    /// The name of the call that copies.
    pub fn copy_call(&self) -> &'static str {
        self.vendor().pick(self.hip().copy_of_kind.name, self.hip().copy.name)
    }

    pub fn free_memory(&self) -> Result<Bytes, Failure> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { self.hip().memory_info(&mut free, &mut total) }?;
        Ok(Bytes(free as u64))
    }

    pub fn versions(&self) -> BTreeMap<String, String> {
        self.versions.borrow().clone()
    }

    pub(super) fn note_version(&self, library: &str, version: String) {
        log::info!("{library} is version {version}");
        self.versions.borrow_mut().insert(library.to_owned(), version);
    }

    /// Frees something. An error is only logged: if the device is broken, the next measurement says so.
    pub(super) fn tidy(&self, free: impl FnOnce(&Hip) -> Result<(), CallError>) {
        if let Err(error) = free(self.hip()) {
            log::info!("while freeing, {error}");
        }
    }
}

/// The context that NCCL and cuBLASLt use too. It is kept until the process ends.
pub(super) fn primary_context(hip: &Hip, number: c_int) -> Result<Handle, CallError> {
    let mut context = Handle::NULL;
    // SAFETY: the pointer is to a local.
    unsafe { hip.retain_context(&mut context, number) }?;
    Ok(context)
}

fn attribute(hip: &Hip, number: c_int, attribute: Constant<c_int>) -> Result<c_int, CallError> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { hip.device_attribute(&mut value, attribute.of(hip.vendor), number) }?;
    Ok(value)
}

pub(super) fn target_of(hip: &Hip, number: c_int) -> Result<String, CallError> {
    if hip.vendor == Vendor::Cuda {
        let major = attribute(hip, number, hip_sys::CAPABILITY_MAJOR)?;
        return Ok(format!("sm_{major}{}", attribute(hip, number, hip_sys::CAPABILITY_MINOR)?));
    }
    let mut properties = Properties::ZERO;
    // SAFETY: the pointer is to a local.
    unsafe { hip.device_properties(&mut properties, number) }?;
    Ok(text_in(&properties.architecture))
}

fn details_of(hip: &Hip, number: c_int, target: &str) -> Result<DeviceDetails, CallError> {
    let (mut name, mut uuid, mut free, mut total) = ([0u8; 256], Uuid::ZERO, 0, 0);
    // SAFETY: the pointers are to locals, and the length is the buffer's.
    let has_uuid = unsafe {
        hip.device_name(name.as_mut_ptr().cast(), name.len() as c_int, number)?;
        hip.memory_info(&mut free, &mut total)?;
        hip.device_uuid(&mut uuid, number).is_ok()
    };
    Ok(DeviceDetails {
        model: Some(text_in(&name)).filter(|name| !name.is_empty()),
        architecture: target.split(':').next().map(str::to_owned),
        serial: has_uuid.then(|| serial_of(hip.vendor, uuid.bytes)).flatten(),
        multiprocessors: attribute(hip, number, hip_sys::MULTIPROCESSORS)?.try_into().ok(),
        memory: Some(Bytes(total as u64)),
    })
}

/// As rocminfo and nvidia-smi print it. HIP's is already text, and is `XX` for a card that has none.
fn serial_of(vendor: Vendor, uuid: [u8; 16]) -> Option<String> {
    match vendor {
        Vendor::Rocm => uuid.iter().all(u8::is_ascii_graphic).then(|| format!("GPU-{}", text_in(&uuid))),
        Vendor::Cuda => {
            let hex = format!("{:032x}", u128::from_be_bytes(uuid));
            Some(["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
        }
    }
}
