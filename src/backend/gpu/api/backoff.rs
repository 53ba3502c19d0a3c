//! The pace of a polling loop.

use std::time::{Duration, Instant};

/// Most waits end within this time, and a sleep would be much of it.
const SPIN: Duration = Duration::from_micros(200);
const SLEEP: Duration = Duration::from_micros(20);
/// After this long, precision no longer matters.
const LONG_WAIT: Duration = Duration::from_millis(100);
const LONG_SLEEP: Duration = Duration::from_micros(500);

pub struct Backoff(Instant);

impl Backoff {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn pause(&self) {
        match self.0.elapsed() {
            waited if waited < SPIN => std::thread::yield_now(),
            waited if waited < LONG_WAIT => std::thread::sleep(SLEEP),
            _ => std::thread::sleep(LONG_SLEEP),
        }
    }

    /// Polls until `is_done` says so or fails.
    pub fn until<E>(mut is_done: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
        let backoff = Self::start();
        while !is_done()? {
            backoff.pause();
        }
        Ok(())
    }
}
