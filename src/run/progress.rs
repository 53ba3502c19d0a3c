//! What the user sees while a run goes on: a line for each suite on standard error, and a live bar on the terminal.

use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::plan::SuitePlan;
use crate::record::{Measurement, Suite};
use crate::units::figure;

const BAR_WIDTH: usize = 24;
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub struct Progress {
    quiet: bool,
    /// A launcher hides whether the streams are redirected, so the bar goes to the terminal itself and never to a log.
    terminal: Option<File>,
    last_drawn: Instant,
    counting: Option<Count>,
    /// Off for the simulator, which is over before anyone could watch.
    pub tells_sizes: bool,
}

struct Count {
    what: String,
    done: usize,
    total: usize,
}

impl Progress {
    pub fn new(quiet: bool, under_launcher: bool) -> Self {
        let is_watched = !quiet && (under_launcher || std::io::stderr().is_terminal());
        let terminal = is_watched.then(|| File::options().write(true).open("/dev/tty").ok()).flatten();
        Self { quiet, terminal, last_drawn: Instant::now(), counting: None, tells_sizes: true }
    }

    /// Starts a bar of measurements. It moves within a step too, since a whole sweep is one.
    pub fn count(&mut self, what: impl Display, total: usize) {
        self.counting = Some(Count { what: what.to_string(), done: 0, total });
    }

    /// A sweep's rows wait for its suspects to be measured again, so meanwhile each size gets a line here.
    pub fn add(&mut self, measurements: &[Measurement]) {
        let is_told = self.tells_sizes;
        for point in measurements.iter().filter(|measurement| is_told && measurement.suite == Suite::Sweep) {
            let result = point.value.map_or(point.status.to_string(), |value| format!("{} GB/s busbw", figure(value)));
            self.say(format_args!("# {:>10} {result:>20}  {}", point.bytes, point.curve_name()));
        }
        self.advance(measurements.len());
    }

    pub fn advance(&mut self, measurements: usize) {
        let Some(mut count) = self.counting.take() else { return };
        count.done += measurements;
        self.show(&count.what, count.done, count.total);
        self.counting = Some(count);
    }

    /// Shows a bar of anything else, and ends the count.
    pub fn show(&mut self, what: &str, done: usize, total: usize) {
        self.counting = None;
        if self.last_drawn.elapsed() > REDRAW_INTERVAL {
            let bar = "=".repeat(BAR_WIDTH * done / total.max(1));
            self.draw(&format!("[{bar:BAR_WIDTH$}] {what} {done}/{total}"));
        }
    }

    pub fn say(&mut self, line: impl Display) {
        self.draw("");
        if !self.quiet {
            let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn suite_done(&mut self, plan: &SuitePlan, took: Duration) {
        self.say(format_args!(
            "  {:<14}{:>7} measurements {:>7.1} s",
            plan.suite.to_string(),
            plan.measurements(),
            took.as_secs_f64()
        ));
    }

    /// The cursor goes back to the start, so that a line which the launcher forwards later overwrites the bar.
    fn draw(&mut self, bar: &str) {
        self.last_drawn = Instant::now();
        if let Some(terminal) = &mut self.terminal {
            let _ = terminal.write_all(format!("\x1b[K{bar}\r").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.draw("");
    }
}
