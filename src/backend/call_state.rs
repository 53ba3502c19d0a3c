//! What a rank is doing, kept where another thread can read it when the rank is stuck.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Failure;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    /// The rank has done its part and waits for others, so a hang here is likely not its fault.
    pub waits_for_peers: bool,
}

#[derive(Debug, Default)]
struct State {
    call: &'static str,
    waits_for_peers: bool,
    deadline: Option<Instant>,
    cancelled: bool,
}

/// Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct CallState(Arc<Mutex<State>>);

impl CallState {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a call that needs no other rank to return.
    pub fn enter(&self, call: &'static str) {
        let mut state = self.state();
        (state.call, state.waits_for_peers) = (call, false);
    }

    /// Notes a call, or a wait for its completion, that ends only when other ranks have done their part.
    pub fn await_peers(&self, call: &'static str) {
        let mut state = self.state();
        if state.call != call {
            log::debug!("{call}, which needs the other ranks");
        }
        (state.call, state.waits_for_peers) = (call, true);
    }

    pub fn last_call(&self) -> Call {
        let state = self.state();
        Call { name: state.call.to_owned(), waits_for_peers: state.waits_for_peers }
    }

    /// Starts an order that must end by `deadline`.
    pub fn begin(&self, deadline: Instant) {
        let mut state = self.state();
        (state.deadline, state.cancelled) = (Some(deadline), false);
    }

    /// Another rank has failed, so what this one waits for will never come.
    pub fn cancel(&self) {
        self.state().cancelled = true;
    }

    /// Polling loops ask this each time round, and give up on an error.
    pub fn keep_waiting(&self) -> Result<(), Failure> {
        let state = self.state();
        if state.cancelled {
            Err(Failure::error(format!("{} was abandoned after another rank's error", state.call)))
        } else {
            drop(state);
            self.within_deadline()
        }
    }

    /// For a wait that ends whatever the other ranks do.
    pub fn within_deadline(&self) -> Result<(), Failure> {
        let state = self.state();
        if state.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(Failure::timeout(format!("{} did not complete", state.call)))
        } else {
            Ok(())
        }
    }
}
