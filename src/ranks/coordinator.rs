//! The coordinator's view of all the ranks.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::transport::{JobInfo, Message, Transport, poll_interval};
use super::worker::Worker;
use super::worker_handle::WorkerHandle;
use super::{Reply, Request, Watchdog};
use crate::backend::{Backend, CallState};
use crate::record::Status;
use crate::units::Rank;
use crate::work::Fault;

/// How long past a deadline the ranks have to say where they are stuck, and then the watchdog to leave us alone.
const REPORTING_GRACE: Duration = Duration::from_millis(1500);
const WATCHDOG_GRACE: Duration = Duration::from_millis(3000);
const HEARTBEAT: Duration = Duration::from_millis(500);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(1);

type SignedReply = (Rank, Reply);

/// Requests that belong together: if one fails, the others stop waiting for it.
pub struct RequestGroup {
    pub requests: Vec<(Rank, Request)>,
    pub deadline: Instant,
}

#[derive(Default)]
pub struct Outcome {
    /// In order of arrival, so the first failure is the cause and later ones may be its effects.
    pub replies: Vec<(Rank, Reply)>,
    pub silent: Vec<Rank>,
}

pub struct Coordinator {
    /// Ranks 0 and up that live in this process.
    handles: Vec<WorkerHandle>,
    replies: (Sender<SignedReply>, Receiver<SignedReply>),
    /// The other processes.
    transport: Option<Box<dyn Transport>>,
    watchdog: Watchdog,
    last_heartbeat: Instant,
}

impl Coordinator {
    /// `call_state` is rank 0's.
    pub fn new(transport: Option<Box<dyn Transport>>, watchdog: Watchdog, call_state: CallState) -> Self {
        let replies = channel();
        let handles = vec![WorkerHandle::new(0, call_state.clone(), Worker::new(0, call_state), replies.0.clone())];
        Self { handles, replies, transport, watchdog, last_heartbeat: Instant::now() }
    }

    pub fn size(&self) -> usize {
        self.transport.as_ref().map_or(self.handles.len(), |transport| transport.size())
    }

    pub fn is_one_process(&self) -> bool {
        self.transport.is_none()
    }

    /// Adds ranks to this process until it has `size`.
    pub fn grow(&mut self, size: usize) {
        for rank in self.handles.len()..size {
            let call_state = CallState::default();
            self.handles.push(WorkerHandle::new(
                rank,
                call_state.clone(),
                Worker::new(rank, call_state),
                self.replies.0.clone(),
            ));
        }
    }

    /// Sends the other processes home, and puts `size` simulated ranks in their place.
    pub fn simulate(&mut self, size: usize, faults: &[Fault], backend: impl Fn(Rank, CallState) -> Box<dyn Backend>) {
        self.disband();
        let handle = |rank| {
            let call_state = CallState::default();
            let worker = Worker::simulated(rank, call_state.clone(), backend(rank, call_state.clone()), faults);
            WorkerHandle::new(rank, call_state, worker, self.replies.0.clone())
        };
        self.handles = (0..size).map(handle).collect();
    }

    pub fn brief(&mut self, job_info: impl Fn(Rank) -> JobInfo) {
        self.tell_others(|rank| Message::Brief(job_info(rank)));
    }

    /// Lets the other processes exit, and finishes MPI. The caller has seen them all reply, or is giving up.
    pub fn disband(&mut self) {
        self.tell_others(|_| Message::Leave);
        if let Some(mut transport) = self.transport.take() {
            self.handles[0].call_state.await_peers("MPI_Finalize");
            self.watchdog.arm(Instant::now() + self.watchdog.timeout());
            transport.close();
            self.watchdog.disarm();
        }
    }

    /// Closes whatever devices the ranks have opened, and disbands.
    pub fn dismiss(&mut self) {
        self.ask((0..self.size()).map(|rank| (rank, Request::Stop)).collect(), self.watchdog.timeout());
        self.disband();
    }

    fn tell_others(&mut self, message: impl Fn(Rank) -> Message) {
        if let Some(transport) = &mut self.transport {
            (1..transport.size()).for_each(|rank| transport.tell(rank, &message(rank)));
        }
    }

    /// Gives out the requests, at most one a rank, and waits until all are answered or past their deadline.
    pub fn exchange(&mut self, groups: Vec<RequestGroup>) -> Vec<Outcome> {
        let start = Instant::now();
        let deadline = groups.iter().map(|group| group.deadline).max().unwrap_or(start);
        self.watchdog.arm(deadline + WATCHDOG_GRACE);
        if start - self.last_heartbeat > HEARTBEAT {
            self.last_heartbeat = start;
            self.tell_others(|_| Message::Heartbeat);
        }

        let mut outcomes: Vec<Outcome> = groups.iter().map(|_| Outcome::default()).collect();
        let mut awaited = self.dispatch(groups);
        while !awaited.is_empty() && Instant::now() < deadline + REPORTING_GRACE {
            let Some((rank, reply)) = self.next_reply(poll_interval(start, LONGEST_POLL_INTERVAL)) else { continue };
            let Some(group) = awaited.remove(&rank) else { continue };
            if reply.result.as_ref().is_err_and(|failure| failure.status == Status::Error) {
                awaited.iter().filter(|(_, other)| **other == group).for_each(|(peer, _)| self.cancel(*peer));
            }
            outcomes[group].replies.push((rank, reply));
        }
        for (rank, group) in itertools::sorted(awaited) {
            match self.handles.get(rank) {
                Some(handle) => outcomes[group].replies.push((rank, Reply::stuck(handle.call_state.last_call()))),
                None => outcomes[group].silent.push(rank),
            }
        }
        self.watchdog.disarm();
        outcomes
    }

    /// An exchange of one group.
    pub fn ask(&mut self, requests: Vec<(Rank, Request)>, timeout: Duration) -> Outcome {
        self.exchange(vec![RequestGroup { requests, deadline: Instant::now() + timeout }]).pop().unwrap_or_default()
    }

    /// Returns which group each rank must response.
    fn dispatch(&mut self, groups: Vec<RequestGroup>) -> HashMap<Rank, usize> {
        let mut awaited = HashMap::new();
        let mut own = Vec::new();
        for (index, RequestGroup { requests, deadline }) in groups.into_iter().enumerate() {
            for (rank, request) in requests {
                awaited.insert(rank, index);
                match &mut self.transport {
                    Some(transport) if rank > 0 => {
                        let time_left = deadline.saturating_duration_since(Instant::now());
                        transport.tell(rank, &Message::Request { request, time_left });
                    }
                    _ => own.push((rank, request, deadline)),
                }
            }
        }
        // Last, because rank 0's own request may keep this thread until its peers have done their part.
        for (rank, request, deadline) in own {
            self.handles[rank].give(request, deadline);
        }
        awaited
    }

    fn next_reply(&mut self, timeout: Duration) -> Option<(Rank, Reply)> {
        match &mut self.transport {
            Some(transport) => transport.next_reply().or_else(|| self.replies.1.recv_timeout(timeout).ok()),
            None => self.replies.1.recv_timeout(REPORTING_GRACE / 10).ok(),
        }
    }

    fn cancel(&mut self, rank: Rank) {
        match (self.handles.get(rank), &mut self.transport) {
            (Some(handle), _) => handle.call_state.cancel(),
            (None, Some(transport)) => transport.tell(rank, &Message::Cancel),
            (None, None) => {}
        }
    }
}
