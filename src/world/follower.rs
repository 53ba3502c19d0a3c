//! The loop in which every rank but 0 spends its life.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::hand::Hand;
use super::wire::{Briefing, Message, Wire, nap};
use super::{Order, Reply, Watchdog};
use crate::backend::Trail;
use crate::units::Rank;

/// Idle ranks sleep, so that they take no core from those that measure. Within a step they must start together.
const IDLE_NAP: Duration = Duration::from_millis(4);
const ENGAGED_NAP: Duration = Duration::from_micros(200);
/// A worker that polls its deadline gets this long to say so itself.
const WORKER_GRACE: Duration = Duration::from_millis(500);
/// How long after rank 0's deadline its deputy steps in, and then everybody else. Rank 0's own watchdog comes first.
const DEPUTY_GRACE: Duration = Duration::from_millis(5000);
const LAST_GRACE: Duration = Duration::from_millis(8000);

/// Obeys rank 0 until it says to leave.
pub fn serve(wire: &mut dyn Wire, rank: Rank, trail: Trail, watchdog: &Watchdog, on_briefing: impl Fn(Briefing)) {
    let (sender, replies) = channel();
    let mut hand = Hand::new(rank, trail.clone(), Agent::new(rank, trail), sender);
    let (mut due, mut engaged, mut last_event) = (None, false, Instant::now());
    let mut tolerated_silence = watchdog.patience() + LAST_GRACE;
    loop {
        if let Some(message) = wire.next_message() {
            if let Message::Brief(briefing) = &message {
                let grace = if briefing.run_folder.is_some() { DEPUTY_GRACE } else { LAST_GRACE };
                tolerated_silence = briefing.timeout + grace;
            }
            let allowed = if let Message::Order { time_left, .. } = &message { *time_left } else { Duration::ZERO };
            watchdog.arm(Instant::now() + tolerated_silence.max(allowed + DEPUTY_GRACE));
            match message {
                Message::Order { order, time_left } => {
                    engaged = !matches!(order, Order::Release(_) | Order::Report)
                        && (engaged || matches!(order, Order::Open(_)));
                    due = Some(Instant::now() + time_left + WORKER_GRACE);
                    hand.give(order, Instant::now() + time_left);
                }
                Message::Cancel => hand.trail.cancel(),
                Message::Heartbeat => {}
                Message::Brief(briefing) => on_briefing(briefing),
                Message::Leave => return wire.close(),
            }
        }
        let patience = nap(last_event, if engaged && due.is_none() { ENGAGED_NAP } else { IDLE_NAP });
        let overdue = || due.filter(|due| Instant::now() > *due).map(|_| Reply::stuck(hand.trail.last_call()));
        let reply = replies.recv_timeout(patience).ok().map(|(_, reply)| reply).or_else(overdue);
        if let Some(reply) = reply.filter(|_| due.is_some()) {
            wire.reply(&reply);
            (due, last_event) = (None, Instant::now());
        }
    }
}
