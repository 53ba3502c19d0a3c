//! The loop in which every rank but 0 spends its life.

use std::time::{Duration, Instant};

use super::supervisor::Supervisor;
use super::transport::{JobInfo, Message, Transport, poll_interval};
use super::{Request, Watchdog, deadlines};
use crate::backend::CallState;
use crate::units::Rank;

/// Idle ranks sleep, so that they take no core from those that measure. Within a step they must start together.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(4);
const STEP_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Carries out rank 0's requests until it says to leave. `timeout` is that of a step, until rank 0 has said.
pub fn serve(
    transport: &mut dyn Transport,
    rank: Rank,
    timeout: Duration,
    watchdog: &Watchdog,
    on_job_info: impl Fn(JobInfo),
) {
    let mut supervisor = Supervisor::new(rank, CallState::default());
    let (mut timeout, mut grace) = (deadlines::outside_steps(timeout), deadlines::LAST_GRACE);
    let (mut is_in_step, mut is_busy, mut last_reply) = (false, false, Instant::now());
    loop {
        while let Some(message) = transport.next_message() {
            if let Message::JobInfo(job_info) = &message {
                timeout = job_info.timeout;
                grace = if job_info.run_folder.is_some() { deadlines::BACKUP_GRACE } else { deadlines::LAST_GRACE };
            }
            if let Some(silence) = message.silence_to_expect() {
                watchdog.arm(silence.max(timeout) + grace);
            }
            match message {
                Message::Request { request, time_left } => {
                    match request {
                        Request::Open(_) => is_in_step = true,
                        Request::Release(_) | Request::StartWorker(_) | Request::EndWorker => is_in_step = false,
                        _ => {}
                    }
                    is_busy = true;
                    supervisor.submit(rank, request, time_left);
                    break;
                }
                Message::Cancel => supervisor.cancel(rank),
                Message::Load(loads) => supervisor.set_load(loads),
                Message::Heartbeat { .. } => {}
                Message::JobInfo(job_info) => on_job_info(job_info),
                Message::Leave => return transport.close(),
            }
        }
        let longest = if is_in_step && !is_busy { STEP_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
        if let Some((_, reply)) = supervisor.next_reply(poll_interval(last_reply, longest)) {
            transport.reply(&reply);
            (is_busy, last_reply) = (false, Instant::now());
        }
    }
}
