//! Requests outside any step, such as those of the start-up.

use std::time::Duration;

use anyhow::anyhow;
use itertools::Itertools;

use super::Halt;
use super::shared_journal::SharedJournal;
use super::stall::Stall;
use crate::folder::InFlight;
use crate::ranks::{Coordinator, Outcome, Reply, Request, Response, deadlines};
use crate::units::{Rank, named_ranks};

pub const START_UP: &str = "the start-up";

pub struct Phase<'a> {
    /// What a hang is said to be in.
    name: &'a str,
    journal: &'a SharedJournal,
    limit: Option<Duration>,
}

impl<'a> Phase<'a> {
    pub fn new(name: &'a str, journal: &'a SharedJournal) -> Self {
        Self { name, journal, limit: None }
    }

    /// With another limit than the usual one outside steps.
    pub fn within(&self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..*self }
    }

    pub fn in_flight(&self) -> InFlight {
        InFlight::phase(self.name)
    }

    /// The responses in rank order. Any failure ends the job.
    pub fn ask(&self, coordinator: &mut Coordinator, requests: Vec<(Rank, Request)>) -> Result<Vec<Response>, Halt> {
        let outcome = self.exchange(coordinator, requests);
        if let Some(stall) = Stall::of(&outcome) {
            return Err(self.hang(&stall));
        }
        let (mut responses, mut failures) = (Vec::new(), Vec::new());
        for (rank, reply) in outcome.replies.into_iter().sorted_by_key(|(rank, _)| *rank) {
            match reply {
                Reply::Answered(Ok(response)) => responses.push(response),
                Reply::Answered(Err(failure)) => failures.push((rank, failure.message)),
                Reply::Lost(_) => {}
            }
        }
        if failures.is_empty() { Ok(responses) } else { Err(self.error(&failures)) }
    }

    /// Each rank's reply, in rank order. Only a rank that is itself silent ends the job.
    pub fn ask_each(
        &self,
        coordinator: &mut Coordinator,
        requests: Vec<(Rank, Request)>,
    ) -> Result<Vec<(Rank, Reply)>, Halt> {
        let outcome = self.exchange(coordinator, requests);
        coordinator.check_virtual_time()?;
        match Stall::of(&outcome) {
            Some(stall) if !stall.silent.is_empty() => Err(self.hang(&stall)),
            _ => Ok(outcome.replies.into_iter().sorted_by_key(|(rank, _)| *rank).collect()),
        }
    }

    fn exchange(&self, coordinator: &mut Coordinator, requests: Vec<(Rank, Request)>) -> Outcome {
        let limit = self.limit.unwrap_or(deadlines::outside_steps(coordinator.timeout()));
        coordinator.ask(requests, limit)
    }

    pub fn hang(&self, stall: &Stall) -> Halt {
        Halt::Hang(vec![stall.incident(&self.in_flight(), self.journal.neighbours())])
    }

    /// The first of the failures, with all the ranks that share it.
    pub fn error(&self, failures: &[(Rank, String)]) -> Halt {
        let first = failures.first().map_or("", |(_, message)| message);
        let who = match failures.iter().filter(|(_, message)| message == first).map(|(rank, _)| *rank).collect_vec()[..]
        {
            [rank] => self.journal.lock().record().describe(rank),
            ref ranks => named_ranks(ranks),
        };
        anyhow!("{who}: {first}").into()
    }
}

/// The same request for each of the ranks.
pub fn to_each(ranks: impl IntoIterator<Item = Rank>, request: &Request) -> Vec<(Rank, Request)> {
    ranks.into_iter().map(|rank| (rank, request.clone())).collect()
}
