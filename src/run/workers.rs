//! Starting, replacing and ending the ranks' workers, and keeping track of the cards that no worker can use.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::Halt;
use super::phase::{Phase, to_each};
use super::shared_journal::SharedJournal;
use super::stall::Stall;
use crate::backend::gpu::Vendor;
use crate::backend::{Identity, RankConfig};
use crate::ranks::{Coordinator, Reply, Request, WorkerSetup, deadlines};
use crate::record::{Incident, IncidentKind, Workaround};
use crate::units::{Rank, named_ranks};
use crate::work::Fault;

pub struct Workers {
    /// `None` on the host backend and in the simulator.
    pub vendor: Option<Vendor>,
    /// Rank 0's. The others differ only in their rank.
    config: RankConfig,
    faults: Vec<Fault>,
    /// What every worker has had in its environment from the start.
    pub variables: BTreeMap<String, String>,
    /// What every worker has in its environment now, beyond those.
    pub in_force: Vec<Workaround>,
    /// What new workers get beyond all that, for a trial.
    pub trial: WorkerSetup,
    /// The workarounds that this job could try.
    pub available: Vec<Workaround>,
    /// The ranks that the plan leaves out. Their cards are never opened.
    pub unused: Vec<Rank>,
    /// The ranks whose cards could not be opened, did not answer, or were left out of a resumed run.
    pub lost: BTreeSet<Rank>,
    /// Those that are not on record yet.
    pub incidents: Vec<Incident>,
}

impl Workers {
    pub fn new(vendor: Option<Vendor>, config: RankConfig, faults: Vec<Fault>) -> Self {
        let (variables, lost) = Default::default();
        Self {
            vendor,
            config,
            faults,
            variables,
            in_force: Vec::new(),
            trial: WorkerSetup::default(),
            available: Vec::new(),
            unused: Vec::new(),
            lost,
            incidents: Vec::new(),
        }
    }

    /// False on the host backend, where the ranks do the work themselves.
    pub fn can_be_replaced(&self, coordinator: &Coordinator) -> bool {
        self.vendor.is_some() || coordinator.is_simulated()
    }

    /// The ranks that have a working worker.
    pub fn live(&self) -> Vec<Rank> {
        (0..self.config.devices.len()).filter(|rank| !self.lost.contains(rank) && !self.unused.contains(rank)).collect()
    }

    /// Opens every card in the workers that are there. One that cannot be opened is lost, unless that is so of all.
    pub fn open_all(&mut self, coordinator: &mut Coordinator, phase: &Phase) -> Result<BTreeMap<Rank, Identity>, Halt> {
        let replies = phase.ask_each(coordinator, self.requests_to_open(&self.live()))?;
        let (mut identities, mut errors, mut stall) = (BTreeMap::new(), Vec::new(), Stall::default());
        for (rank, reply) in &replies {
            match reply {
                Reply::Answered(Ok(response)) => {
                    identities.extend(response.clone().try_as_identity().map(|identity| (*rank, *identity)))
                }
                Reply::Answered(Err(failure)) => errors.push((*rank, failure.message.clone())),
                Reply::Lost(lost) => stall.lost.push((*rank, lost.clone())),
            }
        }
        if identities.is_empty() {
            return Err(if errors.is_empty() { phase.hang(&stall) } else { phase.error(&errors) });
        }
        if self.lose_those_that_failed(coordinator, phase, replies, "It could not be opened")? {
            self.replace(coordinator, phase, &self.live())?;
        }
        Ok(identities)
    }

    /// Gives these ranks new workers, which must prove that their cards answer.
    pub fn replace(&mut self, coordinator: &mut Coordinator, phase: &Phase, ranks: &[Rank]) -> Result<(), Halt> {
        let mut variables = self.variables.clone();
        variables.extend(
            self.in_force.iter().map(Workaround::variable).map(|(name, value)| (name.to_owned(), value.to_owned())),
        );
        variables.extend(self.trial.variables.clone());
        let (setup, mut ranks) = (WorkerSetup { variables, keeps_log: self.trial.keeps_log }, ranks.to_vec());
        loop {
            ranks.retain(|rank| !self.lost.contains(rank));
            if ranks.is_empty() {
                return Ok(());
            }
            log::info!("replacing the workers of {}", named_ranks(&ranks));
            let processes = if coordinator.has_one_worker() { &ranks[..1] } else { &ranks };
            let requests = to_each(processes.iter().copied(), &Request::StartWorker(setup.clone()));
            let replies = phase.within(deadlines::END_OF_WORKER).ask_each(coordinator, requests)?;
            // Which card holds a shared worker in the driver, only the proof can tell.
            if !coordinator.has_one_worker() {
                self.lose_those_that_failed(coordinator, phase, replies, "Its worker could not be replaced")?;
            }

            let replies = phase.ask_each(coordinator, self.requests_to_open(&ranks))?;
            if self.lose_those_that_failed(coordinator, phase, replies, "A new worker could not open it")? {
                continue;
            }
            let requests = to_each(ranks.iter().copied().filter(|rank| !self.lost.contains(rank)), &Request::Prove);
            let replies = phase.within(deadlines::proof(coordinator.timeout())).ask_each(coordinator, requests)?;
            if !self.lose_those_that_failed(coordinator, phase, replies, "It did not answer a new worker")? {
                return Ok(());
            }
        }
    }

    fn requests_to_open(&self, ranks: &[Rank]) -> Vec<(Rank, Request)> {
        let open = |&rank: &Rank| {
            let config = RankConfig { rank, ..self.config.clone() };
            (rank, Request::OpenDevice { vendor: self.vendor, config, faults: self.faults.clone() })
        };
        ranks.iter().filter(|rank| !self.lost.contains(rank)).map(open).collect()
    }

    /// Sets aside the cards whose reply is a failure, and ends their workers. Returns whether the other cards were in
    /// the same worker, and so need a new one.
    fn lose_those_that_failed(
        &mut self,
        coordinator: &mut Coordinator,
        phase: &Phase,
        replies: Vec<(Rank, Reply)>,
        what: &str,
    ) -> Result<bool, Halt> {
        let mut failed = Vec::new();
        for (rank, reply) in replies {
            let evidence = match reply {
                Reply::Answered(Ok(_)) => continue,
                Reply::Answered(Err(failure)) => format!("{what}: {failure}"),
                Reply::Lost(lost) => {
                    format!("{what}. {}", Stall { lost: vec![(rank, lost)], ..Stall::default() }.evidence().join(" "))
                }
            };
            log::info!("setting rank {rank} aside. {evidence}");
            self.incidents.push(phase.in_flight().incident(IncidentKind::CardLost, vec![rank], vec![evidence]));
            failed.push(rank);
        }
        self.lost.extend(&failed);
        if !failed.is_empty() && !coordinator.has_one_worker() {
            phase
                .within(deadlines::END_OF_WORKER)
                .ask_each(coordinator, to_each(failed.clone(), &Request::EndWorker))?;
        }
        Ok(!failed.is_empty() && coordinator.has_one_worker())
    }

    /// Closes the devices and ends the workers, at the end of a run.
    pub fn shut_down(&mut self, coordinator: &mut Coordinator, journal: &SharedJournal) -> Result<(), Halt> {
        let phase = Phase::new("the shutdown", journal);
        let replies = phase.ask_each(coordinator, to_each(self.live(), &Request::CloseDevice))?;
        let lost = replies.into_iter().filter_map(|(rank, reply)| Some((rank, reply.try_as_lost()?))).collect_vec();
        if !lost.is_empty() {
            self.incidents.push(Stall { lost, ..Stall::default() }.incident(&phase.in_flight(), journal.neighbours()));
        }
        let processes = if coordinator.has_one_worker() { 1 } else { coordinator.size() };
        phase
            .within(deadlines::END_OF_WORKER)
            .ask_each(coordinator, to_each(0..processes, &Request::EndWorker))
            .map(drop)
    }
}

/// Closes whatever devices the ranks have opened and ends their workers, in a job that will not measure.
pub fn dismiss_all(coordinator: &mut Coordinator) {
    let limits = [deadlines::outside_steps(coordinator.timeout()), deadlines::END_OF_WORKER];
    for (request, limit) in [Request::CloseDevice, Request::EndWorker].iter().zip(limits) {
        coordinator.ask(to_each(0..coordinator.size(), request), limit);
    }
}
