//! Requests outside any step, such as those of the start-up. A failure in one ends the run.

use std::time::Duration;

use anyhow::anyhow;
use itertools::Itertools;

use super::Halt;
use super::shared_journal::SharedJournal;
use super::stall::Stall;
use crate::folder::InFlight;
use crate::ranks::{Coordinator, Request, Response};
use crate::units::{Rank, rank_list};

pub const START_UP: &str = "the start-up";
/// Starting many processes and loading a runtime take time that no step's deadline should have to cover.
pub const START_UP_ALLOWANCE: Duration = Duration::from_secs(4);

pub struct Phase<'a> {
    /// What a hang is said to be in.
    pub name: &'a str,
    pub shared: &'a SharedJournal,
    pub timeout: Duration,
}

impl Phase<'_> {
    /// The responses in rank order, or the lowest rank's failure with all the ranks that share it.
    pub fn ask(&self, coordinator: &mut Coordinator, requests: Vec<(Rank, Request)>) -> Result<Vec<Response>, Halt> {
        let outcome = coordinator.ask(requests, self.timeout);
        if let Some(stall) = Stall::of(&outcome) {
            return Err(Halt::hang(&stall, &InFlight::phase(self.name), self.shared));
        }
        let replies = outcome.replies.into_iter().sorted_by_key(|(rank, _)| *rank);
        let (responses, failures): (Vec<_>, Vec<_>) =
            replies.map(|(rank, reply)| reply.result.map_err(|failure| (rank, failure.message))).partition_result();
        let Some((_, first)) = failures.first() else { return Ok(responses) };
        let who = match failures.iter().filter(|(_, message)| message == first).map(|(rank, _)| *rank).collect_vec()[..]
        {
            [rank] => self.shared.journal().record().describe(rank),
            ref ranks => format!("rank {}", rank_list(ranks)),
        };
        Err(anyhow!("{who}: {first}").into())
    }
}
