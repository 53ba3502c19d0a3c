//! Lets each step be written as straight-line code while several run at once.
//!
//! A step is an `async fn` that awaits [`StepExecutor::ask`]. [`StepExecutor::drive`] runs every step up to its next
//! requests, sends all of those in one exchange, and repeats. There are no threads and no runtime in this.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::ranks::{Outcome, RequestGroup};

pub type Task<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

#[derive(Default)]
pub struct StepExecutor {
    /// By slot, which is a task's place among those being driven.
    asked: RefCell<BTreeMap<usize, RequestGroup>>,
    outcomes: RefCell<BTreeMap<usize, Outcome>>,
}

impl StepExecutor {
    pub async fn ask(&self, slot: usize, group: RequestGroup) -> Outcome {
        self.asked.borrow_mut().insert(slot, group);
        std::future::poll_fn(|_| self.outcomes.borrow_mut().remove(&slot).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Runs the tasks to their ends, and returns their results in the order of their slots. `exchange` is given the
    /// requests of the tasks that are waiting, each with its slot, and returns their outcomes in the same order.
    pub fn drive<T, E>(
        &self,
        tasks: Vec<Task<'_, Result<T, E>>>,
        mut exchange: impl FnMut(Vec<(usize, RequestGroup)>) -> Result<Vec<Outcome>, E>,
    ) -> Result<Vec<T>, E> {
        let mut context = Context::from_waker(Waker::noop());
        let mut running: BTreeMap<usize, _> = tasks.into_iter().enumerate().collect();
        let mut results = BTreeMap::new();
        loop {
            for (slot, task) in &mut running {
                if let Poll::Ready(result) = task.as_mut().poll(&mut context) {
                    results.insert(*slot, result?);
                }
            }
            running.retain(|slot, _| !results.contains_key(slot));
            if running.is_empty() {
                return Ok(results.into_values().collect());
            }
            let asked: Vec<_> = self.asked.take().into_iter().collect();
            let slots: Vec<usize> = asked.iter().map(|(slot, _)| *slot).collect();
            self.outcomes.replace(slots.into_iter().zip(exchange(asked)?).collect());
        }
    }
}
