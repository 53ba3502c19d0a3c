//! A started runtime, and the GPUs that it sees.

use std::ffi::c_int;

use crate::backend::gpu::Vendor;
use crate::backend::gpu::sys::hip_sys::{self, Hip};
use crate::backend::gpu::sys::{CallError, text_in};
use crate::backend::{CallState, Failure};
use crate::topology::BusId;

pub struct Runtime {
    pub(super) hip: Hip,
    /// The runtime's number for each GPU, in its order.
    gpus: Vec<(BusId, c_int)>,
}

impl Runtime {
    pub fn load(vendor: Vendor, call_state: CallState) -> Result<Self, Failure> {
        let hip = Hip::load(vendor, None, call_state)?;
        let count = match count_devices(&hip) {
            Ok(0) => return Err(no_device(vendor, "the runtime counts no device")),
            Err(error) if error.is(hip_sys::NO_DEVICE.of(vendor)) => return Err(no_device(vendor, &error.to_string())),
            count => count?,
        };
        let gpus = (0..count).map(|ordinal| locate(&hip, ordinal)).collect::<Result<_, _>>()?;
        Ok(Self { hip, gpus })
    }

    pub fn bus_ids(&self) -> Vec<BusId> {
        self.gpus.iter().map(|(bus_id, _)| *bus_id).collect()
    }

    /// What each GPU's code is compiled for, such as `gfx1201`.
    pub fn targets(&self) -> Result<Vec<String>, CallError> {
        self.gpus.iter().map(|(_, number)| super::device::target_of(&self.hip, *number)).collect()
    }

    /// Of several partitions at one address, the first.
    pub(super) fn number_of(&self, bus_id: BusId) -> Result<c_int, Failure> {
        let gpu = self.gpus.iter().find(|(known, _)| *known == bus_id);
        gpu.map(|(_, number)| *number).ok_or_else(|| Failure::error(format!("the runtime does not see {bus_id}")))
    }

    pub fn is_test_double(&self) -> bool {
        self.hip.is_test_double()
    }

    pub(super) fn version_code(&self) -> Result<u32, Failure> {
        let mut code = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.hip.version(&mut code) }?;
        Ok(code.unsigned_abs())
    }

    pub(super) fn version(&self) -> Result<String, Failure> {
        let code = self.version_code()?;
        Ok(match self.hip.vendor {
            Vendor::Rocm => format!("{}.{}.{}", code / 10_000_000, code / 100_000 % 100, code % 100_000),
            Vendor::Cuda => format!("{}.{}", code / 1000, code % 1000 / 10),
        })
    }
}

fn count_devices(hip: &Hip) -> Result<c_int, CallError> {
    let mut count = 0;
    // SAFETY: the pointer is to a local. HIP starts itself on its first call.
    unsafe {
        if hip.vendor == Vendor::Cuda {
            hip.init(0)?;
        }
        hip.device_count(&mut count)?;
    }
    Ok(count)
}

fn locate(hip: &Hip, ordinal: c_int) -> Result<(BusId, c_int), Failure> {
    let (mut number, mut text) = (0, [0u8; 64]);
    // SAFETY: the pointers are to locals, and the length is the buffer's.
    unsafe {
        hip.device_get(&mut number, ordinal)?;
        hip.device_bus_id(text.as_mut_ptr().cast(), text.len() as c_int, number)?;
    }
    Ok((text_in(&text).parse().map_err(Failure::error)?, number))
}

fn no_device(vendor: Vendor, what: &str) -> Failure {
    let advice = vendor.pick(
        "Check that amdgpu is loaded, that you may open /dev/kfd and /dev/dri/renderD* (groups render and video), and \
         that ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES hide nothing",
        "Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES hides nothing",
    );
    Failure::error(format!("{what}. {advice}"))
}
