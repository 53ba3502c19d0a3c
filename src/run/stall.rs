//! What kept a request from being answered, and who is to blame: the rank that never arrived, not the first to complain.

use itertools::Itertools;

use crate::backend::Failure;
use crate::folder::InFlight;
use crate::os::{self, ProcessState};
use crate::ranks::{Fate, Launcher, Lost, Outcome, Reply};
use crate::record::{Incident, IncidentKind, Status};
use crate::units::{Rank, named_ranks};

/// Requests that got no answer.
#[derive(Debug, Default)]
pub struct Stall {
    /// The ranks that could say what became of their workers.
    pub lost: Vec<(Rank, Lost)>,
    /// The ranks that said nothing at all.
    pub silent: Vec<Rank>,
    /// The first error among the requests that were answered.
    pub error: Option<(Rank, Failure)>,
}

impl Stall {
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let mut stall = Self { silent: outcome.silent.clone(), ..Self::default() };
        for (rank, reply) in &outcome.replies {
            match reply {
                Reply::Lost(lost) => stall.lost.push((*rank, lost.clone())),
                Reply::Answered(Err(failure)) if failure.status == Status::Error && stall.error.is_none() => {
                    stall.error = Some((*rank, failure.clone()));
                }
                Reply::Answered(_) => {}
            }
        }
        stall.lost.sort_by_key(|(rank, _)| *rank);
        (!stall.lost.is_empty() || !stall.silent.is_empty()).then_some(stall)
    }

    /// The error that is the whole cause: one member failed, and the others were left waiting for it.
    pub fn cause(&self) -> Option<&(Rank, Failure)> {
        let only_waits = |(_, lost): &(Rank, Lost)| lost.fate == Fate::Stuck && lost.last_call.waits_for_peers;
        self.error.as_ref().filter(|_| self.silent.is_empty() && self.lost.iter().all(only_waits))
    }

    pub fn has_a_death(&self) -> bool {
        self.lost.iter().any(|(_, lost)| matches!(lost.fate, Fate::Died(_)))
    }

    pub fn incident(&self, step: &InFlight, neighbours: Option<&[(Rank, u32)]>) -> Incident {
        let mut evidence = self.evidence();
        if let Some((rank, failure)) = self.cause() {
            evidence.insert(0, format!("Rank {rank} failed: {failure}"));
            return step.incident(IncidentKind::Error, vec![*rank], evidence);
        }
        let ranks_that =
            |is: fn(&Lost) -> bool| self.lost.iter().filter(|(_, lost)| is(lost)).map(|(rank, _)| *rank).collect_vec();
        let dead = ranks_that(|lost| matches!(lost.fate, Fate::Died(_)));
        if !dead.is_empty() && self.silent.is_empty() {
            return step.incident(IncidentKind::WorkerCrash, dead, evidence);
        }
        // A rank that is blocked in MPI is silent too, so the kernel's word on a process counts for more.
        let ailing = ailing_processes(neighbours, &mut evidence);
        let stopped = ranks_that(|lost| lost.fate == Fate::Stopped);
        let busy_alone = ranks_that(|lost| !lost.last_call.waits_for_peers);
        let absent = [ailing, stopped, busy_alone, self.silent.clone()].into_iter().find(|ranks| !ranks.is_empty());
        step.incident(IncidentKind::Hang, absent.unwrap_or_default(), evidence)
    }

    /// What each rank was last seen doing.
    pub fn evidence(&self) -> Vec<String> {
        let in_words = |Lost { last_call, fate }: &Lost| {
            let waits = if last_call.waits_for_peers { ", waiting for peers" } else { "" };
            let sequel = match fate {
                Fate::Stuck => String::new(),
                Fate::Stopped => " Its worker process is stopped.".to_owned(),
                Fate::Died(status) => format!(" Its worker process died ({status})."),
            };
            (last_call.waits_for_peers, format!("{}{waits}.{sequel}", last_call.name))
        };
        let by_words = self.lost.iter().map(|(rank, lost)| (in_words(lost), *rank)).into_group_map();
        let line =
            |((_, words), ranks): ((bool, String), Vec<Rank>)| format!("Last call of {}: {words}", named_ranks(&ranks));
        let mut evidence = by_words.into_iter().sorted().map(line).collect_vec();
        if !self.silent.is_empty() {
            evidence.push(format!("No word from {}.", named_ranks(&self.silent)));
        }
        evidence
    }
}

/// The ranks on this host whose processes are stopped or dead. Before they have said hello, they are sought among
/// the launcher's children.
pub fn ailing_processes(neighbours: Option<&[(Rank, u32)]>, evidence: &mut Vec<String>) -> Vec<Rank> {
    let mut ailing = Vec::new();
    for (rank, pid) in neighbours.map_or_else(launched_siblings, <[_]>::to_vec) {
        let state = os::process_state(pid);
        if state != ProcessState::Alive && pid != std::process::id() {
            evidence.push(format!("The process of rank {rank} ({pid}) {state}."));
        }
        if matches!(state, ProcessState::Stopped | ProcessState::Gone) {
            ailing.push(rank);
        }
    }
    ailing
}

fn launched_siblings() -> Vec<(Rank, u32)> {
    let ranks = os::siblings().into_iter().filter_map(|(pid, environment)| {
        let variable = |name: &str| {
            environment.iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Some((Launcher::from_variables(variable)?.rank, pid))
    });
    ranks.sorted().collect()
}
