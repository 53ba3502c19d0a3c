//! Carrying out a plan: start-up, warm-up, sampling, checks and deadlines, once for every backend.

mod casebook;
mod clock;
mod communicators;
mod desk;
mod estimate;
mod opening;
mod phase;
mod placement;
mod progress;
mod repeats;
mod rescue;
mod samples;
mod schedule;
mod seating;
mod simulation;
mod stall;
mod step;
mod together;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use opening::Job;
pub use simulation::simulate;

use self::casebook::Casebook;
use self::opening::{open_journal, plan};
use self::phase::START_UP_ALLOWANCE;
use self::progress::Progress;
use self::schedule::Schedule;
use self::seating::Seating;
use self::stall::Stall;
use crate::backend::Trail;
use crate::folder::{Entry, InFlight, RunFolder};
use crate::plan::Plan;
use crate::record::{Incident, IncidentKind, Record, Verdict};
use crate::world::{self, Crew, Launcher, Watchdog};

/// Diagnoses a record, writes its folder, prints it, and returns the exit code.
pub type Conclude = Arc<dyn Fn(Record, &RunFolder) -> u8 + Send + Sync>;

pub enum Ending {
    Exit(u8),
    /// A dry run's plan.
    Planned(Box<Record>, Plan),
}

/// Why a run stops early.
enum Halt {
    Hang(Box<Incident>),
    Error(anyhow::Error),
}

impl Halt {
    fn hang(stall: &Stall, step: &InFlight, book: &Casebook) -> Self {
        Self::Hang(Box::new(stall.incident(step, book.neighbours())))
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

/// The life of every rank but 0. Errors are rank 0's to report.
pub fn follow(launcher: &Launcher, timeout: Duration, conclude: Conclude) -> Result<()> {
    let (briefing, rank) = (Arc::new(OnceLock::new()), launcher.rank);
    let known = Arc::clone(&briefing);
    let patience = timeout + START_UP_ALLOWANCE;
    let watchdog =
        Watchdog::start(patience, |_| (), move |alarm| rescue::on_other_rank(alarm, rank, known.get(), &conclude))?;
    watchdog.arm(Instant::now() + patience + START_UP_ALLOWANCE);
    if let Ok(mut wire) = world::connect(launcher) {
        world::serve(wire.as_mut(), rank, Trail::default(), &watchdog, |received| drop(briefing.set(received)));
    }
    Ok(())
}

/// The life of rank 0, or of the only process. Even a `job` that failed to parse must release the other ranks.
pub fn lead(job: Result<Job>, launcher: Option<Launcher>, quiet: bool, conclude: Conclude) -> Result<Ending> {
    let started = Instant::now();
    let is_new = matches!(job, Ok(Job::New { .. }));
    let (book, folder) = match job.and_then(|job| open_journal(job, launcher)) {
        Ok(opened) => opened,
        Err(error) => {
            let wire = launcher.and_then(|launcher| world::connect(&launcher).ok());
            Crew::new(wire, Watchdog::default(), Trail::default()).disband();
            return Err(error);
        }
    };
    let trail = Trail::default();
    let watchdog = watch(&book, folder.clone(), &trail, Arc::clone(&conclude))?;
    let give_up = |error: anyhow::Error| {
        folder.iter().filter(|_| is_new).for_each(RunFolder::discard);
        error
    };

    trail.await_peers("MPI_Init");
    watchdog.arm(Instant::now() + watchdog.patience());
    let wire = launcher.as_ref().map(world::connect).transpose().map_err(give_up)?;
    let mut crew = Crew::new(wire, watchdog, trail);
    let run_folder = folder.as_ref().and_then(|folder| std::path::absolute(folder.path()).ok());
    let prepared =
        Seating { crew: &mut crew, book: &book, run_folder }.seat().and_then(|seated| Ok(plan(&book, seated)?));

    let halt = match (prepared, &folder) {
        (Err(Halt::Error(error)), _) => {
            crew.dismiss();
            return Err(give_up(error));
        }
        (Err(hang), _) => Some(hang),
        (Ok(mut plan), None) => {
            crew.dismiss();
            let journal = book.journal();
            estimate::estimate(&mut plan, journal.record(), journal.settings())?;
            return Ok(Ending::Planned(Box::new(journal.record().clone()), plan));
        }
        (Ok(plan), Some(folder)) => {
            let mut progress = Progress::new(quiet, launcher.is_some());
            progress.say(format!("{}, into {}", book.journal().record().headline(), folder.path().display()));
            Schedule::new(&mut crew, &book, progress).run(&plan, started.elapsed()).err()
        }
    };
    Ok(Ending::Exit(finish(halt, crew, &book, folder.as_ref(), &conclude)))
}

fn watch(book: &Casebook, folder: Option<RunFolder>, trail: &Trail, conclude: Conclude) -> Result<Watchdog> {
    let (book, trail) = (book.clone(), trail.clone());
    let patience = book.journal().settings().timeout + START_UP_ALLOWANCE;
    let noted = book.clone();
    Watchdog::start(
        patience,
        move |panic| rescue::note_panic(&noted, panic),
        move |alarm| match &folder {
            Some(folder) => rescue::on_rank_zero(alarm, &book, folder, &trail, &conclude),
            None => Verdict::Incomplete.exit_code(),
        },
    )
}

fn finish(halt: Option<Halt>, mut crew: Crew, book: &Casebook, folder: Option<&RunFolder>, conclude: &Conclude) -> u8 {
    let incident = match halt {
        Some(Halt::Hang(incident)) => Some(*incident),
        Some(Halt::Error(error)) => {
            eprintln!("error: {error:#}");
            Some(rescue::step_in_flight(&book.journal()).incident(
                IncidentKind::Interrupted,
                Vec::new(),
                vec![format!("{error:#}")],
            ))
        }
        None => {
            crew.disband();
            book.note(Entry::Finished).unwrap_or_else(|error| eprintln!("error: {error:#}"));
            None
        }
    };
    let ends_abruptly = incident.is_some();
    let mut journal = book.journal();
    let code = match folder {
        Some(folder) => rescue::close_the_run(&mut journal, folder, incident, conclude),
        None => {
            eprintln!(
                "error: the start-up hung. {}",
                incident.map(|incident| incident.evidence.join(" ")).unwrap_or_default()
            );
            Verdict::Fail.exit_code()
        }
    };
    // A signal from here on has nothing left to record.
    std::mem::forget(journal);
    if ends_abruptly { world::end_job(code) } else { code }
}
