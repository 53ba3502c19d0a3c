//! Jobs in which a process is stopped while the card is at work.

use serde_json::{Value, json};

use crate::job::{Job, Ranks, signal};
use crate::machine::{GPUS, HOST_NAMESPACES};
use crate::support::findings;

/// The deadline of a step, in seconds. A healthy step must fit in it, communicator included.
const TIMEOUT: u32 = 10;

#[track_caller]
fn assert_one_hang_of(results: &Value, rank: usize) {
    let hangs = findings(results, "hang");
    assert!(hangs.len() == 1 && hangs[0]["ranks"] == json!([rank]), "not one hang of rank {rank}: {}", json!(hangs));
}

/// Stops a rank among collectives, or among IPC copies where ranks cannot pass for hosts.
#[test]
#[ignore = "needs a GPU"]
fn a_stopped_rank_is_named() {
    let (ranks, suite) =
        if HOST_NAMESPACES.is_ok() { (Ranks::AsHosts(3), "tiers") } else { (Ranks::SharingACard(3), "p2p") };
    let arguments = format!("{suite} --size {} --duration 1h --timeout {TIMEOUT}", GPUS.sized("4M", "64K"));
    let mut job = Job::measure("stopped-rank", ranks, &arguments);
    job.await_first_measurement();
    assert!(signal(job.pid_of(2), libc::SIGSTOP));
    assert_one_hang_of(&job.exits(&[1]).json("run/results.json"), 2);
}
