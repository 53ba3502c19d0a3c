//! Carrying out a plan: start-up, warm-up, sampling, checks and deadlines, once for every backend.

mod clock;
mod communicators;
mod estimate;
mod executor;
mod opening;
mod phase;
mod placement;
mod progress;
mod repeats;
mod rescue;
mod samples;
mod schedule;
mod shared_journal;
mod simulation;
mod stall;
mod startup;
mod step;
mod together;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

pub use opening::Job;
pub use simulation::simulate;

use self::opening::{open_journal, plan};
use self::phase::START_UP_ALLOWANCE;
use self::progress::Progress;
use self::schedule::Schedule;
use self::shared_journal::SharedJournal;
use self::stall::Stall;
use self::startup::Startup;
use crate::backend::CallState;
use crate::folder::{Entry, InFlight, RunFolder};
use crate::plan::Plan;
use crate::ranks::{self, Coordinator, Launcher, Watchdog};
use crate::record::{Incident, IncidentKind, Record, Verdict};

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
    fn hang(stall: &Stall, step: &InFlight, shared: &SharedJournal) -> Self {
        Self::Hang(Box::new(stall.incident(step, shared.neighbours())))
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

/// The life of every rank but 0. Errors are rank 0's to report.
pub fn follow(launcher: &Launcher, timeout: Duration, conclude: Conclude) -> Result<()> {
    let (job_info, rank) = (Arc::new(OnceLock::new()), launcher.rank);
    let known = Arc::clone(&job_info);
    let timeout = timeout + START_UP_ALLOWANCE;
    let watchdog =
        Watchdog::start(timeout, |_| (), move |alarm| rescue::on_other_rank(alarm, rank, known.get(), &conclude))?;
    watchdog.arm(Instant::now() + timeout + START_UP_ALLOWANCE);
    if let Ok(mut transport) = ranks::connect(launcher) {
        ranks::serve(transport.as_mut(), rank, CallState::default(), &watchdog, |received| {
            drop(job_info.set(received))
        });
    }
    Ok(())
}

/// The life of rank 0, or of the only process. Even a `job` that failed to parse must release the other ranks.
pub fn lead(job: Result<Job>, launcher: Option<Launcher>, quiet: bool, conclude: Conclude) -> Result<Ending> {
    let started = Instant::now();
    let is_new = matches!(job, Ok(Job::New { .. }));
    let (shared, folder) = match job.and_then(|job| open_journal(job, launcher)) {
        Ok(opened) => opened,
        Err(error) => {
            let transport = launcher.and_then(|launcher| ranks::connect(&launcher).ok());
            Coordinator::new(transport, Watchdog::default(), CallState::default()).disband();
            return Err(error);
        }
    };
    let call_state = CallState::default();
    let watchdog = watch(&shared, folder.clone(), &call_state, Arc::clone(&conclude))?;
    let give_up = |error: anyhow::Error| {
        folder.iter().filter(|_| is_new).for_each(RunFolder::discard);
        error
    };

    call_state.await_peers("MPI_Init");
    watchdog.arm(Instant::now() + watchdog.timeout());
    let transport = launcher.as_ref().map(ranks::connect).transpose().map_err(give_up)?;
    let mut coordinator = Coordinator::new(transport, watchdog, call_state);
    let run_folder = folder.as_ref().and_then(|folder| std::path::absolute(folder.path()).ok());
    let prepared = Startup { coordinator: &mut coordinator, shared: &shared, run_folder }
        .run()
        .and_then(|started| Ok(plan(&shared, started)?));

    let halt = match (prepared, &folder) {
        (Err(Halt::Error(error)), _) => {
            coordinator.dismiss();
            return Err(give_up(error));
        }
        (Err(hang), _) => Some(hang),
        (Ok(mut plan), None) => {
            coordinator.dismiss();
            let journal = shared.journal();
            estimate::estimate(&mut plan, journal.record(), journal.settings())?;
            return Ok(Ending::Planned(Box::new(journal.record().clone()), plan));
        }
        (Ok(plan), Some(folder)) => {
            let mut progress = Progress::new(quiet, launcher.is_some());
            progress.say(format!("{}, into {}", shared.journal().record().headline(), folder.path().display()));
            Schedule::new(&mut coordinator, &shared, progress).run(&plan, started.elapsed()).err()
        }
    };
    Ok(Ending::Exit(finish(halt, coordinator, &shared, folder.as_ref(), &conclude)))
}

fn watch(
    shared: &SharedJournal,
    folder: Option<RunFolder>,
    call_state: &CallState,
    conclude: Conclude,
) -> Result<Watchdog> {
    let (shared, call_state) = (shared.clone(), call_state.clone());
    let timeout = shared.journal().settings().timeout + START_UP_ALLOWANCE;
    let noted = shared.clone();
    Watchdog::start(
        timeout,
        move |panic| rescue::note_panic(&noted, panic),
        move |alarm| match &folder {
            Some(folder) => rescue::on_rank_zero(alarm, &shared, folder, &call_state, &conclude),
            None => Verdict::Incomplete.exit_code(),
        },
    )
}

fn finish(
    halt: Option<Halt>,
    mut coordinator: Coordinator,
    shared: &SharedJournal,
    folder: Option<&RunFolder>,
    conclude: &Conclude,
) -> u8 {
    let incident = match halt {
        Some(Halt::Hang(incident)) => Some(*incident),
        Some(Halt::Error(error)) => {
            eprintln!("error: {error:#}");
            Some(rescue::step_in_flight(&shared.journal()).incident(
                IncidentKind::Interrupted,
                Vec::new(),
                vec![format!("{error:#}")],
            ))
        }
        None => {
            coordinator.disband();
            shared.note(Entry::Finished).unwrap_or_else(|error| eprintln!("error: {error:#}"));
            None
        }
    };
    let ends_abruptly = incident.is_some();
    let mut journal = shared.journal();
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
    if ends_abruptly { ranks::end_job(code) } else { code }
}
