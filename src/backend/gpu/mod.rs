//! The `rocm` and `cuda` backends, which are one implementation.
//!
//! `sys` declares the vendors' C interfaces, `api` wraps them in owned types, and `steps` measures with those.

mod affinity;
mod api;
mod assign;
mod patterns;
mod protocol;
mod resources;
mod steps;
mod sys;
mod variables;

use serde::{Deserialize, Serialize};

pub use assign::{VisibleGpu, assign};
pub use protocol::ProtocolFacts;
pub use variables::{is_secret, is_set_by_user, variables, variables_in_files};

use super::{Backend, CallState, Failure, Identity, RankConfig};

/// Lets several ranks share each GPU, so that a machine with one can test IPC.
const RANKS_PER_GPU: &str = "COLLBENCH_RANKS_PER_GPU";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Vendor {
    Rocm,
    Cuda,
}

impl Vendor {
    const fn pick<T: Copy>(self, rocm: T, cuda: T) -> T {
        sys::PerVendor { rocm, cuda }.of(self)
    }

    const fn path_variable(self) -> &'static str {
        self.pick("ROCM_PATH", "CUDA_PATH")
    }
}

/// The GPUs that this process's runtime sees, in its order. There is at least one.
pub fn survey(vendor: Vendor, call_state: CallState) -> Result<Vec<VisibleGpu>, Failure> {
    let ranks_per_gpu = match std::env::var(RANKS_PER_GPU) {
        Ok(text) => text.parse().ok().filter(|ranks_per_gpu| (1..=16).contains(ranks_per_gpu)),
        Err(_) => Some(1),
    };
    let ranks_per_gpu =
        ranks_per_gpu.ok_or_else(|| Failure::error(format!("{RANKS_PER_GPU} must be a number from 1 to 16")))?;
    let gpus = api::Runtime::load(vendor, call_state)?.bus_ids();
    Ok(gpus.into_iter().map(|bus_id| VisibleGpu { bus_id, ranks_per_gpu }).collect())
}

/// Makes the rank's GPU this thread's device, and moves the thread next to it.
pub fn open(
    vendor: Vendor,
    config: &RankConfig,
    call_state: CallState,
) -> Result<(Box<dyn Backend>, Identity), Failure> {
    let bus_id = config.devices[config.rank].bus_id.ok_or_else(|| Failure::error("this rank was given no GPU"))?;
    affinity::move_next_to(bus_id);
    // Each communicator that a rank keeps holds sockets and shared memory open.
    crate::os::allow_all_open_files();
    let runtime = api::Runtime::load(vendor, call_state)?;
    let simulated = runtime.is_test_double();
    let device = api::Device::select(runtime, bus_id)?;
    let identity = Identity { details: device.details.clone(), simulated, versions: device.versions() };
    Ok((Box::new(steps::GpuBackend::new(resources::DeviceResources::new(device, config.clone())?)), identity))
}
