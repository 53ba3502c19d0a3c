//! The loop in which every rank but 0 spends its life.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::transport::{JobInfo, Message, Transport, poll_interval};
use super::worker::Worker;
use super::worker_handle::WorkerHandle;
use super::{Reply, Request, Watchdog};
use crate::backend::CallState;
use crate::units::Rank;

/// Idle ranks sleep, so that they take no core from those that measure. Within a step they must start together.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(4);
const ENGAGED_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A worker that polls its deadline gets this long to say so itself.
const WORKER_GRACE: Duration = Duration::from_millis(500);
/// How long after rank 0's deadline its backup_rank steps in, and then everybody else. Rank 0's own watchdog comes first.
const BACKUP_GRACE: Duration = Duration::from_millis(5000);
const LAST_GRACE: Duration = Duration::from_millis(8000);

/// Obeys rank 0 until it says to leave.
pub fn serve(
    transport: &mut dyn Transport,
    rank: Rank,
    call_state: CallState,
    watchdog: &Watchdog,
    on_job_info: impl Fn(JobInfo),
) {
    let (sender, replies) = channel();
    let mut handle = WorkerHandle::new(rank, call_state.clone(), Worker::new(rank, call_state), sender);
    let (mut due, mut engaged, mut last_event) = (None, false, Instant::now());
    let mut tolerated_silence = watchdog.timeout() + LAST_GRACE;
    loop {
        if let Some(message) = transport.next_message() {
            if let Message::Brief(job_info) = &message {
                let grace = if job_info.run_folder.is_some() { BACKUP_GRACE } else { LAST_GRACE };
                tolerated_silence = job_info.timeout + grace;
            }
            let allowed = if let Message::Request { time_left, .. } = &message { *time_left } else { Duration::ZERO };
            watchdog.arm(Instant::now() + tolerated_silence.max(allowed + BACKUP_GRACE));
            match message {
                Message::Request { request, time_left } => {
                    engaged = !matches!(request, Request::Release(_) | Request::Report)
                        && (engaged || matches!(request, Request::Open(_)));
                    due = Some(Instant::now() + time_left + WORKER_GRACE);
                    handle.give(request, Instant::now() + time_left);
                }
                Message::Cancel => handle.call_state.cancel(),
                Message::Heartbeat => {}
                Message::Brief(job_info) => on_job_info(job_info),
                Message::Leave => return transport.close(),
            }
        }
        let timeout = poll_interval(
            last_event,
            if engaged && due.is_none() { ENGAGED_POLL_INTERVAL } else { IDLE_POLL_INTERVAL },
        );
        let overdue = || due.filter(|due| Instant::now() > *due).map(|_| Reply::stuck(handle.call_state.last_call()));
        let reply = replies.recv_timeout(timeout).ok().map(|(_, reply)| reply).or_else(overdue);
        if let Some(reply) = reply.filter(|_| due.is_some()) {
            transport.reply(&reply);
            (due, last_event) = (None, Instant::now());
        }
    }
}
