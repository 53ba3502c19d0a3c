//! Lets each step be written as straight-line code while several run at once.
//!
//! A step is an `async fn` that awaits [`StepExecutor::ask`]. [`StepExecutor::drive`] runs every step up to its next question, puts
//! all the questions to the coordinator in one exchange, and repeats. There are no threads and no runtime in this.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::Halt;
use super::clock::Clock;
use super::communicators::Communicators;
use super::progress::Progress;
use super::shared_journal::SharedJournal;
use super::stall::Stall;
use crate::backend::Failure;
use crate::plan::{BackendKind, costs};
use crate::ranks::{Coordinator, Outcome, Request, RequestGroup, Response};
use crate::record::Measurement;
use crate::units::Rank;

pub type Task<'a> = Pin<Box<dyn Future<Output = Result<(), Halt>> + 'a>>;

/// In rank order.
pub type Responses = Vec<(Rank, Response)>;

pub enum Trouble {
    /// The first failure. Its message names the rank.
    Failed(Failure),
    Stalled(Stall),
}

pub struct StepExecutor<'a> {
    pub shared: &'a SharedJournal,
    questions: RefCell<BTreeMap<usize, RequestGroup>>,
    outcomes: RefCell<BTreeMap<usize, Outcome>>,
    pub clock: Clock,
    pub communicators: RefCell<Communicators>,
    /// Measurements that the progress display has yet to hear of.
    pub filed: RefCell<Vec<Measurement>>,
}

impl<'a> StepExecutor<'a> {
    pub fn new(shared: &'a SharedJournal) -> Self {
        let journal = shared.journal();
        let record = journal.record();
        let communicators =
            if record.on_cpus() { Communicators::default() } else { Communicators::for_gpus(record.device_ids()) };
        Self {
            shared,
            questions: RefCell::default(),
            outcomes: RefCell::default(),
            clock: Clock::start(journal.settings().backend == BackendKind::Sim),
            communicators: communicators.into(),
            filed: RefCell::default(),
        }
    }

    /// Gives each of the ranks the same request. `slot` is the asking task's place among those being driven.
    pub async fn ask(
        &self,
        slot: usize,
        ranks: &[Rank],
        request: Request,
        deadline: Instant,
    ) -> Result<Responses, Trouble> {
        let requests = ranks.iter().map(|rank| (*rank, request.clone())).collect();
        let mut responses = Vec::new();
        for (rank, result) in self.ask_each(slot, requests, deadline).await.map_err(Trouble::Stalled)? {
            responses.push((rank, result.map_err(Trouble::Failed)?));
        }
        responses.sort_by_key(|(rank, _)| *rank);
        Ok(responses)
    }

    /// Gives each rank its own request, and returns each one's result in the order of arrival. A failure names its rank.
    pub async fn ask_each(
        &self,
        slot: usize,
        requests: Vec<(Rank, Request)>,
        deadline: Instant,
    ) -> Result<Vec<(Rank, Result<Response, Failure>)>, Stall> {
        self.questions.borrow_mut().insert(slot, RequestGroup { requests, deadline });
        let outcome =
            std::future::poll_fn(|_| self.outcomes.borrow_mut().remove(&slot).map_or(Poll::Pending, Poll::Ready)).await;
        if let Some(stall) = Stall::of(&outcome) {
            return Err(stall);
        }
        let named = |rank, failure: Failure| Failure {
            message: format!("{}: {}", self.shared.journal().record().describe(rank), failure.message),
            ..failure
        };
        let replies = outcome.replies.into_iter();
        Ok(replies.map(|(rank, reply)| (rank, reply.result.map_err(|failure| named(rank, failure)))).collect())
    }

    /// Runs the tasks to their ends, or until one halts the run.
    pub fn drive(
        &self,
        coordinator: &mut Coordinator,
        mut tasks: Vec<Task<'_>>,
        progress: &mut Progress,
    ) -> Result<(), Halt> {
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
            let (slots, groups): (Vec<_>, Vec<_>) = self.questions.take().into_iter().unzip();
            if !groups.is_empty() {
                self.sync()?;
                let outcomes = coordinator.exchange(groups);
                let replies = outcomes.iter().flat_map(|outcome| &outcome.replies);
                self.clock.charge(costs::REQUEST + replies.map(|(_, reply)| reply.virtual_seconds).fold(0.0, f64::max));
                self.outcomes.replace(slots.into_iter().zip(outcomes).collect());
            }
        }
        Ok(())
    }

    /// A simulation cannot take the host down, so it is only charged for the wait for the disk.
    fn sync(&self) -> anyhow::Result<()> {
        let mut journal = self.shared.journal();
        match self.clock {
            Clock::Wall(_) => journal.sync()?,
            Clock::Virtual(_) if journal.take_unsynced() => self.clock.charge(costs::JOURNAL_SYNC),
            Clock::Virtual(_) => {}
        }
        Ok(())
    }
}
