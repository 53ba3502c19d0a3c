//! Where a rank's worker runs. GPU calls go to a worker thread, so that the main thread keeps MPI and the deadline
//! even when the driver never returns. The host backend needs MPI itself, and stays on the main thread.

use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use super::worker::Worker;
use super::{Reply, Request};
use crate::backend::CallState;
use crate::units::Rank;

/// Vendor libraries expect a main thread's stack, and more when they compile kernels.
const WORKER_STACK: usize = 32 << 20;

pub struct WorkerHandle {
    rank: Rank,
    pub call_state: CallState,
    replies: Sender<(Rank, Reply)>,
    place: Place,
}

enum Place {
    Here(Worker),
    Worker(Sender<Request>),
}

impl WorkerHandle {
    pub fn new(rank: Rank, call_state: CallState, worker: Worker, replies: Sender<(Rank, Reply)>) -> Self {
        Self { rank, call_state, replies, place: Place::Here(worker) }
    }

    /// The reply comes through the channel: before this returns, unless a worker has the request.
    pub fn give(&mut self, request: Request, deadline: Instant) {
        self.call_state.begin(deadline);
        if request.needs_driver() && matches!(self.place, Place::Here(_)) {
            self.place = Place::Worker(self.spawn_worker());
        }
        // Either end goes away only when the job is ending.
        match &mut self.place {
            Place::Here(worker) => drop(self.replies.send((self.rank, worker.handle(request)))),
            Place::Worker(requests) => drop(requests.send(request)),
        }
    }

    fn spawn_worker(&self) -> Sender<Request> {
        let (sender, requests) = channel();
        let (rank, call_state, replies) = (self.rank, self.call_state.clone(), self.replies.clone());
        let work = move || {
            let mut worker = Worker::new(rank, call_state);
            requests.into_iter().try_for_each(|request| replies.send((rank, worker.handle(request))).ok())
        };
        let worker = std::thread::Builder::new().name(format!("rank {rank}")).stack_size(WORKER_STACK).spawn(work);
        worker.expect("the system allows a thread for each rank");
        sender
    }
}
