//! The last resort: threads that need no MPI and no driver, and end the job when the main thread cannot.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::os;
use crate::record::Verdict;

const TICK: Duration = Duration::from_millis(100);
/// What the rescue may take, and then MPI_Abort, before the process just exits.
const RESCUE_LIMIT: Duration = Duration::from_secs(20);
const ABORT_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Alarm {
    Deadline,
    Signal(&'static str),
}

/// Clones share one deadline. The default one watches nothing.
#[derive(Clone, Default)]
pub struct Watchdog {
    deadline: Arc<Mutex<Option<Instant>>>,
    timeout: Duration,
}

impl Watchdog {
    /// Calls `rescue` on a missed deadline or a signal, and then ends the job with the exit code that it returns.
    /// A panic in any thread ends the job too. `timeout` is the time allowed for MPI to start or finish.
    pub fn start(
        timeout: Duration,
        on_panic: impl Fn(&str) + Send + Sync + 'static,
        rescue: impl Fn(Alarm) -> u8 + Send + Sync + 'static,
    ) -> Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report_panic(panic);
            on_panic(&panic.to_string());
            end_job(Verdict::Incomplete.exit_code());
        }));

        let raise = Arc::new(move |alarm| {
            exit_after(RESCUE_LIMIT, Verdict::Incomplete.exit_code());
            end_job(rescue(alarm))
        });
        // A file size limit is then a write error like a full disk, and not a sudden death.
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGXFSZ])?;
        let on_signal = Arc::clone(&raise);
        std::thread::spawn(move || {
            if let Some(signal) = signals.forever().find(|signal| *signal != SIGXFSZ) {
                on_signal(Alarm::Signal(signal_hook::low_level::signal_name(signal).unwrap_or("a signal")));
            }
        });

        let watchdog = Self { deadline: Arc::default(), timeout };
        let watched = watchdog.clone();
        std::thread::spawn(move || {
            while watched.deadline().is_none_or(|deadline| Instant::now() < deadline) {
                std::thread::sleep(TICK);
            }
            raise(Alarm::Deadline);
        });
        Ok(watchdog)
    }

    fn deadline(&self) -> MutexGuard<'_, Option<Instant>> {
        self.deadline.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn arm(&self, deadline: Instant) {
        *self.deadline() = Some(deadline);
    }

    pub fn disarm(&self) {
        *self.deadline() = None;
    }
}

/// Ends every rank at once, wherever it is stuck.
pub fn end_job(code: u8) -> ! {
    exit_after(ABORT_LIMIT, code);
    let _ = std::io::stdout().flush();
    #[cfg(feature = "mpi")]
    crate::comm::abort(code);
    os::exit_now(code)
}

fn exit_after(delay: Duration, code: u8) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        os::exit_now(code)
    });
}
