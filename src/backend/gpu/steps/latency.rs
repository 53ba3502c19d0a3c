//! Latency within a host: a kernel on the destination loads from the source's memory, one word after another.
//!
//! A small copy would not do. ROCm gives it to a shader whose write nothing waits for, so it times only the launch.

use crate::backend::Failure;
use crate::backend::gpu::api::WORD;
use crate::backend::gpu::resources::DeviceResources;
use crate::backend::payload::Pattern;
use crate::units::{Bytes, Rank};

/// How much of the source's buffer the loads range over. A sample ends long before it comes round to a line again.
pub const RANGE: Bytes = Bytes::mib(4);

/// Compares the sum that `count` loads from `source` left in this rank's target buffer with the right one.
pub fn check(gpu: &DeviceResources, source: Rank, count: u32) -> Result<(), Failure> {
    let mut words = vec![0u64; RANGE.as_usize() / WORD];
    Pattern::sent_by(source, RANGE, gpu.config.seed).write(0, bytemuck::cast_slice_mut(&mut words));
    // The walk of `dependent_loads` in `kernels.hip`.
    let (mut right, mut at) = (0u64, 0);
    for _ in 0..count {
        right = right.wrapping_add(words[at]);
        at = (at + 32 + (words[at] & 31) as usize) % words.len();
    }
    let [found] = gpu.download_words(gpu.target.span())?;
    if found != right {
        return Err(Failure::wrong_data(format!("{count} loads from rank {source} sum to {found:#x}, not {right:#x}")));
    }
    Ok(())
}
