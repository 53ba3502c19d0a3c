//! The call that a rank is in, kept where another thread, or the rank that supervises a worker, can read it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Failure;

/// A call as a worker publishes it: whether it waits for peers, the length of its name, and the name.
pub const PUBLISHED_BYTES: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    /// The rank has done its part and waits for others, so a hang here is likely not its fault.
    pub waits_for_peers: bool,
}

impl Call {
    /// Reads entry `index` of the file in which a worker publishes its calls. That works even if the worker is dead.
    pub fn published_in(file: &File, index: usize) -> Self {
        let mut bytes = [0; PUBLISHED_BYTES];
        let _ = file.read_exact_at(&mut bytes, (index * PUBLISHED_BYTES) as u64);
        match bytes[2..].get(..bytes[1].into()) {
            Some(name) if !name.is_empty() => {
                Self { name: String::from_utf8_lossy(name).into_owned(), waits_for_peers: bytes[0] != 0 }
            }
            _ => Self { name: "none yet".to_owned(), waits_for_peers: false },
        }
    }
}

#[derive(Debug, Default)]
struct State {
    call: &'static str,
    waits_for_peers: bool,
    published: Option<&'static mut [u8; PUBLISHED_BYTES]>,
    deadline: Option<Instant>,
    cancelled: bool,
}

impl State {
    fn set(&mut self, call: &'static str, waits_for_peers: bool) {
        (self.call, self.waits_for_peers) = (call, waits_for_peers);
        if let Some(bytes) = &mut self.published {
            let name = &call.as_bytes()[..call.len().min(PUBLISHED_BYTES - 2)];
            bytes[2..][..name.len()].copy_from_slice(name);
            bytes[..2].copy_from_slice(&[waits_for_peers.into(), name.len() as u8]);
        }
    }
}

/// Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct CallState(Arc<Mutex<State>>);

impl CallState {
    /// One that also writes each call to shared memory.
    pub fn publishing_to(bytes: &'static mut [u8; PUBLISHED_BYTES]) -> Self {
        Self(Arc::new(Mutex::new(State { published: Some(bytes), ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a call that needs no other rank to return.
    pub fn enter(&self, call: &'static str) {
        self.state().set(call, false);
    }

    /// Notes a call, or a wait for its completion, that ends only when other ranks have done their part.
    pub fn await_peers(&self, call: &'static str) {
        let mut state = self.state();
        if state.call != call {
            log::debug!("{call}, which needs the other ranks");
        }
        state.set(call, true);
    }

    pub fn last_call(&self) -> Call {
        let state = self.state();
        Call { name: state.call.to_owned(), waits_for_peers: state.waits_for_peers }
    }

    /// Starts a request. A worker process has no deadline of its own, since its rank keeps that.
    pub fn begin(&self, deadline: Option<Instant>) {
        let mut state = self.state();
        (state.deadline, state.cancelled) = (deadline, false);
    }

    /// Another rank has failed, so what this one waits for will never come.
    pub fn cancel(&self) {
        self.state().cancelled = true;
    }

    /// A loop that polls for other ranks asks this each time round, and gives up on an error.
    pub fn keep_waiting(&self) -> Result<(), Failure> {
        let state = self.state();
        if state.cancelled {
            Err(Failure::error(format!("{} was abandoned after another rank's error", state.call)))
        } else if state.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(Failure::timeout(format!("{} did not complete", state.call)))
        } else {
            Ok(())
        }
    }
}
