//! Orders outside any step, such as those of the start-up. A failure in one ends the run.

use std::time::Duration;

use anyhow::anyhow;
use itertools::Itertools;

use super::Halt;
use super::casebook::Casebook;
use super::stall::Stall;
use crate::folder::InFlight;
use crate::units::{Rank, rank_list};
use crate::world::{Answer, Crew, Order};

pub const START_UP: &str = "the start-up";
/// Starting many processes and loading a runtime take time that no step's deadline should have to cover.
pub const START_UP_ALLOWANCE: Duration = Duration::from_secs(4);

pub struct Phase<'a> {
    /// What a hang is said to be in.
    pub name: &'a str,
    pub book: &'a Casebook,
    pub timeout: Duration,
}

impl Phase<'_> {
    /// The answers in rank order, or the lowest rank's failure with all the ranks that share it.
    pub fn ask(&self, crew: &mut Crew, orders: Vec<(Rank, Order)>) -> Result<Vec<Answer>, Halt> {
        let outcome = crew.ask(orders, self.timeout);
        if let Some(stall) = Stall::of(&outcome) {
            return Err(Halt::hang(&stall, &InFlight::phase(self.name), self.book));
        }
        let replies = outcome.replies.into_iter().sorted_by_key(|(rank, _)| *rank);
        let (answers, failures): (Vec<_>, Vec<_>) =
            replies.map(|(rank, reply)| reply.result.map_err(|failure| (rank, failure.message))).partition_result();
        let Some((_, first)) = failures.first() else { return Ok(answers) };
        let who = match failures.iter().filter(|(_, message)| message == first).map(|(rank, _)| *rank).collect_vec()[..]
        {
            [rank] => self.book.journal().record().describe(rank),
            ref ranks => format!("rank {}", rank_list(ranks)),
        };
        Err(anyhow!("{who}: {first}").into())
    }
}
