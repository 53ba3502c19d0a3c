//! Lets each step be written as straight-line code while several run at once.
//!
//! A step is an `async fn` that awaits [`Desk::ask`]. [`Desk::drive`] runs every step up to its next question, puts
//! all the questions to the crew in one exchange, and repeats. There are no threads and no runtime in this.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::Halt;
use super::casebook::Casebook;
use super::clock::Clock;
use super::communicators::Communicators;
use super::progress::Progress;
use super::stall::Stall;
use crate::backend::Failure;
use crate::plan::{BackendKind, costs};
use crate::record::Measurement;
use crate::units::Rank;
use crate::world::{Answer, Crew, Order, Outcome, Request};

pub type Task<'a> = Pin<Box<dyn Future<Output = Result<(), Halt>> + 'a>>;

/// In rank order.
pub type Answers = Vec<(Rank, Answer)>;

pub enum Trouble {
    /// The first failure. Its message names the rank.
    Failed(Failure),
    Stalled(Stall),
}

pub struct Desk<'a> {
    pub book: &'a Casebook,
    questions: RefCell<BTreeMap<usize, Request>>,
    outcomes: RefCell<BTreeMap<usize, Outcome>>,
    pub clock: Clock,
    pub communicators: RefCell<Communicators>,
    /// Measurements that the progress display has yet to hear of.
    pub filed: RefCell<Vec<Measurement>>,
}

impl<'a> Desk<'a> {
    pub fn new(book: &'a Casebook) -> Self {
        let journal = book.journal();
        let record = journal.record();
        let communicators =
            if record.on_cpus() { Communicators::default() } else { Communicators::for_gpus(record.device_ids()) };
        Self {
            book,
            questions: RefCell::default(),
            outcomes: RefCell::default(),
            clock: Clock::start(journal.settings().backend == BackendKind::Sim),
            communicators: communicators.into(),
            filed: RefCell::default(),
        }
    }

    /// Gives each of the ranks the same order. `slot` is the asking task's place among those being driven.
    pub async fn ask(&self, slot: usize, ranks: &[Rank], order: Order, deadline: Instant) -> Result<Answers, Trouble> {
        let orders = ranks.iter().map(|rank| (*rank, order.clone())).collect();
        let mut answers = Vec::new();
        for (rank, result) in self.ask_each(slot, orders, deadline).await.map_err(Trouble::Stalled)? {
            answers.push((rank, result.map_err(Trouble::Failed)?));
        }
        answers.sort_by_key(|(rank, _)| *rank);
        Ok(answers)
    }

    /// Gives each rank its own order, and returns each one's result in the order of arrival. A failure names its rank.
    pub async fn ask_each(
        &self,
        slot: usize,
        orders: Vec<(Rank, Order)>,
        deadline: Instant,
    ) -> Result<Vec<(Rank, Result<Answer, Failure>)>, Stall> {
        self.questions.borrow_mut().insert(slot, Request { orders, deadline });
        let outcome =
            std::future::poll_fn(|_| self.outcomes.borrow_mut().remove(&slot).map_or(Poll::Pending, Poll::Ready)).await;
        if let Some(stall) = Stall::of(&outcome) {
            return Err(stall);
        }
        let named = |rank, failure: Failure| Failure {
            message: format!("{}: {}", self.book.journal().record().describe(rank), failure.message),
            ..failure
        };
        let replies = outcome.replies.into_iter();
        Ok(replies.map(|(rank, reply)| (rank, reply.result.map_err(|failure| named(rank, failure)))).collect())
    }

    /// Runs the tasks to their ends, or until one halts the run.
    pub fn drive(&self, crew: &mut Crew, mut tasks: Vec<Task<'_>>, progress: &mut Progress) -> Result<(), Halt> {
        let mut context = Context::from_waker(Waker::noop());
        while !tasks.is_empty() {
            let mut halt = None;
            tasks.retain_mut(|task| match task.as_mut().poll(&mut context) {
                Poll::Ready(result) => {
                    halt = halt.take().or(result.err());
                    false
                }
                Poll::Pending => true,
            });
            halt.map_or(Ok(()), Err)?;
            progress.add(&self.filed.take());
            let (slots, requests): (Vec<_>, Vec<_>) = self.questions.take().into_iter().unzip();
            if !requests.is_empty() {
                self.sync()?;
                let outcomes = crew.exchange(requests);
                let replies = outcomes.iter().flat_map(|outcome| &outcome.replies);
                self.clock.charge(costs::REQUEST + replies.map(|(_, reply)| reply.virtual_seconds).fold(0.0, f64::max));
                self.outcomes.replace(slots.into_iter().zip(outcomes).collect());
            }
        }
        Ok(())
    }

    /// A simulation cannot take the host down, so it is only charged for the wait for the disk.
    fn sync(&self) -> anyhow::Result<()> {
        let mut journal = self.book.journal();
        match self.clock {
            Clock::Wall(_) => journal.sync()?,
            Clock::Virtual(_) if journal.take_unsynced() => self.clock.charge(costs::JOURNAL_SYNC),
            Clock::Virtual(_) => {}
        }
        Ok(())
    }
}
