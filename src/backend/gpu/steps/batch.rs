//! One rank's share of a transfer's flows, run together and timed.

use std::rc::Rc;

use super::staging::Pump;
use crate::backend::gpu::api::{Backoff, Communicator, Message, Module, Span, Stream};
use crate::backend::{CallState, Failure, Timing, wall_clock};

/// A flow that this rank moves alone.
pub struct PlainCopy {
    pub to: Span,
    pub from: Span,
    /// Without them, the runtime copies.
    pub kernels: Option<Rc<Module>>,
}

/// Dependent loads from a peer's buffer. One kernel makes all those of a batch.
pub struct Loads {
    pub total: Span,
    pub from: Span,
    pub kernels: Rc<Module>,
}

/// Messages to and from other hosts. Those of one turn proceed together.
pub struct Exchange<'a> {
    pub communicator: &'a Communicator,
    pub turns: Vec<Vec<Message>>,
}

pub enum Task<'a> {
    Copy(PlainCopy),
    Loads(Loads),
    Pump(Pump<'a>),
    Exchange(Exchange<'a>),
}

/// A stream and its work.
pub struct Lane<'a> {
    pub stream: &'a Stream,
    pub task: Task<'a>,
    /// The flow that this lane times, if any.
    pub part: Option<usize>,
}

impl Lane<'_> {
    /// Queues operation number `index` of a batch of `count`.
    fn queue(&mut self, index: u32, count: u32) -> Result<(), Failure> {
        match &mut self.task {
            Task::Loads(Loads { total, from, kernels }) if index == 0 => {
                kernels.dependent_loads(self.stream, *total, *from, count)
            }
            Task::Loads(_) => Ok(()),
            Task::Copy(PlainCopy { to, from, kernels: Some(kernels) }) => kernels.copy(self.stream, *to, *from),
            Task::Copy(PlainCopy { to, from, kernels: None }) => self.stream.copy(*to, *from),
            Task::Exchange(Exchange { communicator, turns }) => {
                turns.iter().try_for_each(|turn| communicator.exchange(self.stream, turn.iter().copied()))
            }
            Task::Pump(pump) => {
                pump.add_pass();
                Ok(())
            }
        }
    }

    fn is_idle(&self) -> Result<bool, Failure> {
        match &self.task {
            Task::Exchange(exchange) => exchange.communicator.is_idle(self.stream),
            _ => self.stream.is_idle(),
        }
    }

    fn timing(&self, part: usize, iterations: u32, wall: [f64; 2]) -> Result<Timing, Failure> {
        let legs = if let Task::Exchange(exchange) = &self.task { exchange.turns.len() } else { 1 };
        Ok(Timing { part, seconds: self.stream.clock()? / f64::from(iterations) / legs as f64, wall: Some(wall) })
    }
}

pub fn run(lanes: &mut [Lane], iterations: u32, call_state: &CallState) -> Result<Vec<Timing>, Failure> {
    // Hosts share no barrier, so an untimed exchange brings them together.
    for lane in lanes.iter_mut().filter(|lane| matches!(lane.task, Task::Exchange(_))) {
        lane.queue(0, 1)?;
    }
    let began = wall_clock();
    lanes.iter().try_for_each(|lane| lane.stream.start_clock())?;
    for index in 0..iterations {
        lanes.iter_mut().try_for_each(|lane| lane.queue(index, iterations))?;
    }
    pump_all(lanes, call_state)?;
    lanes.iter().try_for_each(|lane| lane.stream.stop_clock())?;
    let mut ended = vec![None; lanes.len()];
    Backoff::until(|| {
        for (lane, ended) in lanes.iter().zip(&mut ended).filter(|(_, ended)| ended.is_none()) {
            *ended = lane.is_idle()?.then(wall_clock);
        }
        Ok::<_, Failure>(ended.iter().all(Option::is_some))
    })?;
    let timed = lanes.iter().zip(ended).filter_map(|(lane, ended)| Some((lane, lane.part?, ended?)));
    timed.map(|(lane, part, ended)| lane.timing(part, iterations, [began, ended])).collect()
}

fn pump_all(lanes: &mut [Lane], call_state: &CallState) -> Result<(), Failure> {
    let mut backoff = Backoff::start();
    loop {
        let (mut busy, mut advanced) = (false, false);
        for lane in lanes.iter_mut() {
            let Task::Pump(pump) = &mut lane.task else { continue };
            if pump.is_done() {
                continue;
            }
            busy = true;
            if pump.advance(lane.stream)? {
                advanced = true;
            } else if pump.is_starved() {
                call_state.await_peers("the wait for the other half of a staged copy");
                call_state.keep_waiting()?;
            } else {
                lane.stream.is_idle()?;
            }
        }
        match (busy, advanced) {
            (false, _) => return Ok(()),
            (true, true) => backoff = Backoff::start(),
            (true, false) => backoff.pause(),
        }
    }
}
