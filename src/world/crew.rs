//! The coordinator's view of all the ranks.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::hand::Hand;
use super::wire::{Briefing, Message, Wire, nap};
use super::{Order, Reply, Watchdog};
use crate::backend::{Backend, Trail};
use crate::record::Status;
use crate::units::Rank;
use crate::work::Fault;

/// How long past a deadline the ranks have to say where they are stuck, and then the watchdog to leave us alone.
const REPORTING_GRACE: Duration = Duration::from_millis(1500);
const WATCHDOG_GRACE: Duration = Duration::from_millis(3000);
const HEARTBEAT: Duration = Duration::from_millis(500);
const LONGEST_NAP: Duration = Duration::from_millis(1);

type SignedReply = (Rank, Reply);

/// Orders that belong together: if one fails, the others stop waiting for it.
pub struct Request {
    pub orders: Vec<(Rank, Order)>,
    pub deadline: Instant,
}

#[derive(Default)]
pub struct Outcome {
    /// In order of arrival, so the first failure is the cause and later ones may be its effects.
    pub replies: Vec<(Rank, Reply)>,
    pub silent: Vec<Rank>,
}

pub struct Crew {
    /// Ranks 0 and up that live in this process.
    hands: Vec<Hand>,
    replies: (Sender<SignedReply>, Receiver<SignedReply>),
    /// The other processes.
    wire: Option<Box<dyn Wire>>,
    watchdog: Watchdog,
    last_heartbeat: Instant,
}

impl Crew {
    /// `trail` is rank 0's.
    pub fn new(wire: Option<Box<dyn Wire>>, watchdog: Watchdog, trail: Trail) -> Self {
        let replies = channel();
        let hands = vec![Hand::new(0, trail.clone(), Agent::new(0, trail), replies.0.clone())];
        Self { hands, replies, wire, watchdog, last_heartbeat: Instant::now() }
    }

    pub fn size(&self) -> usize {
        self.wire.as_ref().map_or(self.hands.len(), |wire| wire.size())
    }

    pub fn is_one_process(&self) -> bool {
        self.wire.is_none()
    }

    /// Adds ranks to this process until it has `size`.
    pub fn grow(&mut self, size: usize) {
        for rank in self.hands.len()..size {
            let trail = Trail::default();
            self.hands.push(Hand::new(rank, trail.clone(), Agent::new(rank, trail), self.replies.0.clone()));
        }
    }

    /// Sends the other processes home, and puts `size` simulated ranks in their place.
    pub fn simulate(&mut self, size: usize, faults: &[Fault], backend: impl Fn(Rank, Trail) -> Box<dyn Backend>) {
        self.disband();
        let hand = |rank| {
            let trail = Trail::default();
            let agent = Agent::simulated(rank, trail.clone(), backend(rank, trail.clone()), faults);
            Hand::new(rank, trail, agent, self.replies.0.clone())
        };
        self.hands = (0..size).map(hand).collect();
    }

    pub fn brief(&mut self, briefing: impl Fn(Rank) -> Briefing) {
        self.tell_others(|rank| Message::Brief(briefing(rank)));
    }

    /// Lets the other processes exit, and finishes MPI. The caller has seen them all reply, or is giving up.
    pub fn disband(&mut self) {
        self.tell_others(|_| Message::Leave);
        if let Some(mut wire) = self.wire.take() {
            self.hands[0].trail.await_peers("MPI_Finalize");
            self.watchdog.arm(Instant::now() + self.watchdog.patience());
            wire.close();
            self.watchdog.disarm();
        }
    }

    /// Closes whatever devices the ranks have opened, and disbands.
    pub fn dismiss(&mut self) {
        self.ask((0..self.size()).map(|rank| (rank, Order::Stop)).collect(), self.watchdog.patience());
        self.disband();
    }

    fn tell_others(&mut self, message: impl Fn(Rank) -> Message) {
        if let Some(wire) = &mut self.wire {
            (1..wire.size()).for_each(|rank| wire.tell(rank, &message(rank)));
        }
    }

    /// Gives out the orders, at most one a rank, and waits until all are answered or past their deadline.
    pub fn exchange(&mut self, requests: Vec<Request>) -> Vec<Outcome> {
        let start = Instant::now();
        let deadline = requests.iter().map(|request| request.deadline).max().unwrap_or(start);
        self.watchdog.arm(deadline + WATCHDOG_GRACE);
        if start - self.last_heartbeat > HEARTBEAT {
            self.last_heartbeat = start;
            self.tell_others(|_| Message::Heartbeat);
        }

        let mut outcomes: Vec<Outcome> = requests.iter().map(|_| Outcome::default()).collect();
        let mut awaited = self.dispatch(requests);
        while !awaited.is_empty() && Instant::now() < deadline + REPORTING_GRACE {
            let Some((rank, reply)) = self.next_reply(nap(start, LONGEST_NAP)) else { continue };
            let Some(request) = awaited.remove(&rank) else { continue };
            if reply.result.as_ref().is_err_and(|failure| failure.status == Status::Error) {
                awaited.iter().filter(|(_, other)| **other == request).for_each(|(peer, _)| self.cancel(*peer));
            }
            outcomes[request].replies.push((rank, reply));
        }
        for (rank, request) in itertools::sorted(awaited) {
            match self.hands.get(rank) {
                Some(hand) => outcomes[request].replies.push((rank, Reply::stuck(hand.trail.last_call()))),
                None => outcomes[request].silent.push(rank),
            }
        }
        self.watchdog.disarm();
        outcomes
    }

    /// An exchange of one request.
    pub fn ask(&mut self, orders: Vec<(Rank, Order)>, timeout: Duration) -> Outcome {
        self.exchange(vec![Request { orders, deadline: Instant::now() + timeout }]).pop().unwrap_or_default()
    }

    /// Returns which request each rank must answer.
    fn dispatch(&mut self, requests: Vec<Request>) -> HashMap<Rank, usize> {
        let mut awaited = HashMap::new();
        let mut own = Vec::new();
        for (index, Request { orders, deadline }) in requests.into_iter().enumerate() {
            for (rank, order) in orders {
                awaited.insert(rank, index);
                match &mut self.wire {
                    Some(wire) if rank > 0 => {
                        let time_left = deadline.saturating_duration_since(Instant::now());
                        wire.tell(rank, &Message::Order { order, time_left });
                    }
                    _ => own.push((rank, order, deadline)),
                }
            }
        }
        // Last, because rank 0's own order may keep this thread until its peers have done their part.
        for (rank, order, deadline) in own {
            self.hands[rank].give(order, deadline);
        }
        awaited
    }

    fn next_reply(&mut self, patience: Duration) -> Option<(Rank, Reply)> {
        match &mut self.wire {
            Some(wire) => wire.next_reply().or_else(|| self.replies.1.recv_timeout(patience).ok()),
            None => self.replies.1.recv_timeout(REPORTING_GRACE / 10).ok(),
        }
    }

    fn cancel(&mut self, rank: Rank) {
        match (self.hands.get(rank), &mut self.wire) {
            (Some(hand), _) => hand.trail.cancel(),
            (None, Some(wire)) => wire.tell(rank, &Message::Cancel),
            (None, None) => {}
        }
    }
}
