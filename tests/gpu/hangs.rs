//! Jobs in which a process is stopped while the card is at work.

use std::time::Duration;

use serde_json::{Value, json};

use crate::checks::assert_all_measured;
use crate::job::{Job, Ranks, signal};
use crate::machine::{GPUS, HOST_NAMESPACES};
use crate::support::{findings, measurements};

/// The deadline of a step, in seconds. A healthy step must fit in it, communicator included.
const TIMEOUT: u32 = 10;

#[track_caller]
fn assert_one_hang_of(results: &Value, rank: usize) {
    let hangs = findings(results, "hang");
    assert!(hangs.len() == 1 && hangs[0]["ranks"] == json!([rank]), "not one hang of rank {rank}: {}", json!(hangs));
}

/// The `collbench worker` process that is a child of this rank's.
fn worker_of(rank_pid: u32) -> Option<u32> {
    let is_worker = |pid: &u32| {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("status").contains(&format!("\nPPid:\t{rank_pid}\n"))
            && read("cmdline").split('\0').nth(1) == Some("worker")
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_worker)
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

/// A sweep has one communicator. So after its first measurement, the workers spend their time inside all-reduces.
#[test]
#[ignore = "needs a GPU"]
fn the_run_goes_on_after_a_worker_is_stopped_in_a_collective() {
    /// Long enough to fill the next measurement's buffers, and far shorter than its operations.
    const DELAY: Duration = Duration::from_millis(30);

    if let Err(reason) = &*HOST_NAMESPACES {
        skip!("{reason}");
    }
    let arguments = format!("sweep all_reduce -b 256K -e 1M -f 2 -n {} --timeout {TIMEOUT}", GPUS.sized("50", "500"));
    let mut job = Job::measure("stopped-worker", Ranks::AsHosts(2), &arguments);
    job.await_first_measurement();
    let worker = worker_of(job.pid_of(1)).expect("rank 1 has a worker");
    std::thread::sleep(DELAY);
    assert!(signal(worker, libc::SIGSTOP));

    let results = job.exits(&[1]).json("run/results.json");
    assert_one_hang_of(&results, 1);
    assert_all_measured(&results, "sweep");
    // Three sizes, out of place and in place.
    assert_eq!((measurements(&results, "sweep").len(), &results["missing"]), (6, &json!([])));
}
