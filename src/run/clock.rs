//! The time that a run has taken: by the wall clock, or virtual time in the simulator.

use std::cell::Cell;
use std::time::Instant;

pub enum Clock {
    Wall(Instant),
    Virtual(Cell<f64>),
}

impl Clock {
    pub fn start(is_virtual: bool) -> Self {
        if is_virtual { Self::Virtual(Cell::new(0.0)) } else { Self::Wall(Instant::now()) }
    }

    /// Seconds since the start.
    pub fn now(&self) -> f64 {
        match self {
            Self::Wall(start) => start.elapsed().as_secs_f64(),
            Self::Virtual(seconds) => seconds.get(),
        }
    }

    /// Lets virtual time pass. The wall clock needs no telling.
    pub fn charge(&self, seconds: f64) {
        if let Self::Virtual(total) = self {
            total.set(total.get() + seconds);
        }
    }
}
