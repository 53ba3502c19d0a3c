//! Who is to blame for a missed deadline: the rank that never arrived, not the first to complain.

use itertools::Itertools;

use crate::backend::Call;
use crate::folder::InFlight;
use crate::os::{self, ProcessState};
use crate::ranks::{Launcher, Outcome};
use crate::record::{Incident, IncidentKind};
use crate::units::{Rank, rank_list};

#[derive(Debug, Default)]
pub struct Stall {
    /// The ranks that could say where they were.
    pub stuck: Vec<(Rank, Call)>,
    pub silent: Vec<Rank>,
}

impl Stall {
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let stuck = outcome.replies.iter().filter_map(|(rank, reply)| Some((*rank, reply.stuck_in.clone()?)));
        let stall = Self { stuck: stuck.sorted_by_key(|(rank, _)| *rank).collect(), silent: outcome.silent.clone() };
        (!stall.stuck.is_empty() || !stall.silent.is_empty()).then_some(stall)
    }

    pub fn incident(&self, step: &InFlight, neighbours: Option<&[(Rank, u32)]>) -> Incident {
        let mut evidence = Vec::new();
        let by_call = self.stuck.iter().into_group_map_by(|(_, call)| (call.waits_for_peers, &call.name));
        for ((waits, call), ranks) in by_call.into_iter().sorted_by_key(|(key, _)| *key) {
            let ranks = rank_list(&ranks.iter().map(|(rank, _)| *rank).collect_vec());
            evidence
                .push(format!("Last call of rank {ranks}: {call}{}.", if waits { ", waiting for peers" } else { "" }));
        }
        if !self.silent.is_empty() {
            evidence.push(format!("No word from rank {}.", rank_list(&self.silent)));
        }
        // A rank that is blocked in MPI is silent too, so the kernel's word on a process counts for more.
        let ailing = ailing_processes(neighbours, &mut evidence);
        let busy_alone =
            self.stuck.iter().filter(|(_, call)| !call.waits_for_peers).map(|(rank, _)| *rank).collect_vec();
        let absent = [ailing, busy_alone, self.silent.clone()].into_iter().find(|ranks| !ranks.is_empty());
        step.incident(IncidentKind::Hang, absent.unwrap_or_default(), evidence)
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
