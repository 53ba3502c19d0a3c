//! Kernels that are bound by a device's own memory.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DataType;
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MemoryKernel {
    /// z = x + y.
    Add,
    /// z = x.
    Copy,
}

/// The steps from a naive kernel to a tuned one. Each keeps what the steps before it brought.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LadderStep {
    /// One element at a time, on one core or compute unit.
    Scalar,
    /// The widest loads and stores.
    Vector,
    AllCores,
    /// Several vectors in each turn of the loop.
    LargerBlocks,
    /// The next block is fetched while this one is added and stored.
    DoubleBuffering,
    /// Non-temporal accesses.
    CacheBypass,
    /// The arrays start at different offsets from a power of two, so that they do not share channels or cache sets.
    OffsetBuffers,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct MemorySpec {
    pub kernel: MemoryKernel,
    /// FP16 on a GPU, FP32 on a CPU.
    pub dtype: DataType,
    /// The size of each array: a multiple of [`MemorySpec::GRAIN`].
    pub bytes: Bytes,
    /// Without one, the backend runs the fastest kernel that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<LadderStep>,
}

impl MemorySpec {
    /// Arrays are whole pages, so that no kernel needs a loop for the tail of a vector.
    pub const GRAIN: Bytes = Bytes::kib(4);

    /// The bytes that one operation reads and writes.
    pub fn traffic(&self) -> Bytes {
        let arrays = match self.kernel {
            MemoryKernel::Add => 3,
            MemoryKernel::Copy => 2,
        };
        Bytes(self.bytes.0.saturating_mul(arrays))
    }
}

/// Such as `add fp16 128 MiB, vector`.
impl fmt::Display for MemorySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.kernel, self.dtype, self.bytes)?;
        self.step.map_or(Ok(()), |step| write!(f, ", {step}"))
    }
}
