//! What the watchdog does for a process whose main thread is stuck, or that has been told to stop.

use std::time::Duration;

use super::Conclude;
use super::shared_journal::SharedJournal;
use super::stall::{Stall, ailing_processes};
use crate::backend::CallState;
use crate::folder::{Entry, InFlight, Journal, RunFolder};
use crate::ranks::{Alarm, JobInfo};
use crate::record::{Incident, IncidentKind, Verdict};
use crate::units::Rank;

/// The launcher kills every rank as soon as one exits, so the others wait while rank 0 writes the results.
const LINGER: Duration = Duration::from_secs(3);

/// Records the incident, writes the run folder, and returns the exit code.
pub fn close_the_run(journal: &mut Journal, folder: &RunFolder, incident: Option<Incident>, conclude: &Conclude) -> u8 {
    if journal.is_taken_over() {
        return Verdict::Fail.exit_code();
    }
    let noted =
        incident.map_or(Ok(()), |incident| journal.append(Entry::Incident(incident))).and_then(|()| journal.sync());
    if let Err(error) = noted {
        eprintln!("error: {error:#}");
    }
    conclude(folder.snapshot_of(journal), folder)
}

pub fn on_rank_zero(
    alarm: Alarm,
    shared: &SharedJournal,
    folder: &RunFolder,
    call_state: &CallState,
    conclude: &Conclude,
) -> u8 {
    let mut journal = shared.journal();
    let step = step_in_flight(&journal);
    let incident = match alarm {
        Alarm::Deadline => {
            // The other ranks cannot be asked. Of a pair, the one that rank 0 waits for is still plain.
            let silent = step.ranks.iter().copied().filter(|rank| *rank != 0 && step.ranks.len() == 2).collect();
            Stall { stuck: vec![(0, call_state.last_call())], silent }.incident(&step, shared.neighbours())
        }
        Alarm::Signal(signal) => {
            let mut evidence = vec![format!("Rank 0 received {signal}.")];
            let dead = ailing_processes(shared.neighbours(), &mut evidence);
            step.incident(if dead.is_empty() { IncidentKind::Interrupted } else { IncidentKind::Crash }, dead, evidence)
        }
    };
    let code = close_the_run(&mut journal, folder, Some(incident), conclude);
    // The main thread must not go on measuring while the job ends.
    std::mem::forget(journal);
    code
}

/// The panicking thread may hold the journal, and rendering might panic again, so this only leaves a line if it can.
pub fn note_panic(shared: &SharedJournal, message: &str) {
    if let Some(mut journal) = shared.try_journal() {
        let incident =
            step_in_flight(&journal).incident(IncidentKind::Crash, Vec::new(), vec![format!("collbench {message}")]);
        let _ = journal.append(Entry::Incident(incident));
    }
}

pub fn on_other_rank(alarm: Alarm, rank: Rank, job_info: Option<&JobInfo>, conclude: &Conclude) -> u8 {
    if matches!(alarm, Alarm::Signal(_)) {
        std::thread::sleep(LINGER);
        return Verdict::Incomplete.exit_code();
    }
    let as_backup_rank = |job_info: &JobInfo| {
        let folder = RunFolder::open(job_info.run_folder.as_ref()?).ok()?;
        let journal = Journal::read(&folder.journal_path()).ok()?;
        if journal.ends_in_incident() {
            std::thread::sleep(LINGER);
            return Some(Verdict::Fail.exit_code());
        }
        let mut journal = journal.taken_over(&folder.journal_path()).ok()?;
        let stall = Stall { stuck: Vec::new(), silent: vec![0] };
        let incident = stall.incident(&step_in_flight(&journal), Some(&job_info.neighbours));
        Some(close_the_run(&mut journal, &folder, Some(incident), conclude))
    };
    job_info.and_then(as_backup_rank).unwrap_or_else(|| {
        eprintln!("error: rank {rank} has heard nothing from rank 0 since before the deadline, and ends the job");
        Verdict::Fail.exit_code()
    })
}

/// Of several steps, the one that rank 0 itself is in.
pub fn step_in_flight(journal: &Journal) -> InFlight {
    let step = journal.in_flight().min_by_key(|step| !step.ranks.contains(&0));
    step.cloned().unwrap_or_else(|| InFlight::phase("the pause between two steps"))
}
