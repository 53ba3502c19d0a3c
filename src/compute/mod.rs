//! What every backend needs for a GEMM: operands, the check of the result, and the search for the fastest solution.
//!
//! The memory kernels' data and check are `backend::payload::MemoryData`.

mod buffer;
mod check;
mod element;
mod operands;
mod search;

pub use buffer::Buffer;
pub use check::Mismatch;
pub use element::{decode, encode};
pub use operands::{Matrix, Operands, rotating_sets};
pub use search::{SHARE_OF_BUDGET_FOR_THE_LIST, nominees_per_card, runs_after_the_first_round, search};

/// Outputs hold this byte before a checked run. It is NaN in every float type, and no payload contains it.
pub const POISON: u8 = 0xFF;
