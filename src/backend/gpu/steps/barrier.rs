//! Where the ranks of a host wait for each other, so that concurrent copies really begin together.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::backend::gpu::api::{Backoff, SharedMemory};
use crate::backend::{CallState, Failure};

/// Has a counter of arrivals for each of a step's works.
pub struct HostBarrier(pub SharedMemory);

impl HostBarrier {
    /// Returns once `ranks` ranks, this one included, have arrived for work `index`.
    pub fn wait(&self, index: usize, ranks: usize, call_state: &CallState) -> Result<(), Failure> {
        let arrivals = &self.0.counters()[index];
        let everyone = (arrivals.fetch_add(1, AcqRel) + 1).next_multiple_of(ranks as u64);
        call_state.await_peers("the wait for the other ranks to start");
        Backoff::until(|| Ok(arrivals.load(Acquire) >= everyone || call_state.keep_waiting().map(|()| false)?))
    }
}
