//! Starting and finishing MPI.

use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi;

use crate::units::Rank;

static ACTIVE: AtomicBool = AtomicBool::new(false);

/// Starts MPI, and returns this rank and the number of ranks.
pub fn start() -> (Rank, usize) {
    // SAFETY: called once. MPI_Init allows null arguments, and both queries write their output.
    let (rank, size) = unsafe {
        ffi::MPI_Init(std::ptr::null_mut(), std::ptr::null_mut());
        (output_of!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD)), output_of!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD)))
    };
    ACTIVE.store(true, Ordering::SeqCst);
    (rank as Rank, size as usize)
}

pub fn finish() {
    if ACTIVE.swap(false, Ordering::SeqCst) {
        // SAFETY: MPI was started and has not been finalised.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// Ends every rank. Returns only where MPI is not running.
pub fn abort(code: u8) {
    if ACTIVE.swap(false, Ordering::SeqCst) {
        // SAFETY: MPI is running. From another thread this may itself hang, so callers first arrange to exit anyway.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, code.into()) };
    }
}

/// Such as `Open MPI v4.1.4`.
pub fn library() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    let first = text.split([',', '\n', '\0']).next().unwrap_or_default();
    itertools::join(first.split_whitespace().filter(|word| *word != "Version:"), " ")
}
