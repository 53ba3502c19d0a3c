//! Lets each step be written as straight-line code while several run at once.
//!
//! A step is an `async fn` that awaits [`Desk::ask`]. [`Desk::drive`] runs every step up to its next question, puts
//! all the questions to the crew in one exchange, and repeats. There are no threads and no runtime in this.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::Halt;
use super::casebook::Casebook;
use super::progress::Progress;
use super::stall::Stall;
use crate::backend::Failure;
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
    /// The simulator's clock: the time of all the work that has been timed.
    pub virtual_seconds: Cell<f64>,
    /// Measurements that the progress display has yet to hear of.
    pub filed: RefCell<Vec<Measurement>>,
}

impl<'a> Desk<'a> {
    pub fn new(book: &'a Casebook) -> Self {
        Self {
            book,
            questions: RefCell::default(),
            outcomes: RefCell::default(),
            virtual_seconds: Cell::new(0.0),
            filed: RefCell::default(),
        }
    }

    /// Gives each of the ranks the same order. `slot` is the asking task's place among those being driven.
    pub async fn ask(&self, slot: usize, ranks: &[Rank], order: Order, deadline: Instant) -> Result<Answers, Trouble> {
        let orders = ranks.iter().map(|rank| (*rank, order.clone())).collect();
        self.questions.borrow_mut().insert(slot, Request { orders, deadline });
        let outcome =
            std::future::poll_fn(|_| self.outcomes.borrow_mut().remove(&slot).map_or(Poll::Pending, Poll::Ready));
        self.judge(outcome.await)
    }

    fn judge(&self, outcome: Outcome) -> Result<Answers, Trouble> {
        if let Some(stall) = Stall::of(&outcome) {
            return Err(Trouble::Stalled(stall));
        }
        let mut answers = Vec::new();
        for (rank, reply) in outcome.replies {
            let named = |failure: Failure| {
                let message = format!("{}: {}", self.book.journal().record().describe(rank), failure.message);
                Trouble::Failed(Failure { message, ..failure })
            };
            answers.push((rank, reply.result.map_err(named)?));
        }
        answers.sort_by_key(|(rank, _)| *rank);
        Ok(answers)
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
                self.book.sync()?;
                self.outcomes.replace(slots.into_iter().zip(crew.exchange(requests)).collect());
            }
        }
        Ok(())
    }
}
