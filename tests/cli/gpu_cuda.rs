//! The CUDA backend against the test double's CUDA face, which also fails a run that breaks the rules of contexts.

use itertools::Itertools;
use serde_json::Value;

use crate::double::CUDA_PATH;
use crate::gpu::{assert_all_ok, modelled_us, on_double};
use crate::support::{Scratch, alarms, all_measurements, findings, measurements};

/// Sizes that a CPU gets through at once.
const SMALL: &str = "--size 64K --memory-size 64K --shape 32x32x32";

/// A suite, the call that does its work with the options that single it out, and the status of its injected error.
const CALLS: [(&str, &str, &str); 4] = [
    ("gemm", "cublasLtMatmul", "CUBLAS_STATUS_INTERNAL_ERROR"),
    ("memory", "cuLaunchKernel:kernel=add_*", "CUDA_ERROR_UNKNOWN"),
    ("p2p", "cuMemcpyAsync:peer=1", "CUDA_ERROR_UNKNOWN"),
    ("pairs", "ncclAllReduce", "ncclInternalError"),
];

#[track_caller]
fn run(arguments: &str, cards: usize, launched: bool, settings: &str, exit: i32) -> Value {
    let (scratch, arguments) = (Scratch::default(), format!("{arguments} --backend cuda --out run"));
    let mut command = if launched { scratch.mpirun(cards, &arguments) } else { scratch.command(&arguments) };
    command.env("CUDA_PATH", &*CUDA_PATH);
    on_double(command, cards, settings).exits(exit);
    scratch.results("run")
}

fn every_suite(launched: bool, sharing: &str) {
    let results = run(&format!("all {SMALL} --dtype fp16 --search 0"), 3, launched, "", 0);
    assert_all_ok(&results);
    assert_eq!(results["origin"], "simulated");
    for suite in ["p2p", "p2p-pull", "p2p-kernel", "p2p-staged", "p2p-latency"] {
        assert_eq!(measurements(&results, suite).len(), 6, "{suite}");
    }
    for suite in ["p2p-bidir", "pairs", "pairs-latency"] {
        assert_eq!(measurements(&results, suite).len(), 3, "{suite}");
    }
    for suite in ["gemm", "gemm-layouts", "memory", "memory-ladder", "host-copy", "contention", "tiers"] {
        assert!(!measurements(&results, suite).is_empty(), "{suite}");
    }
    for entry in measurements(&results, "p2p") {
        assert_eq!(entry["method"], format!("cuMemcpyAsync, push, direct, {sharing}"));
    }
    for (library, version) in [("cuda", "13.0"), ("nvrtc", "13.0"), ("cublaslt", "13.0.2"), ("nccl", "2.27.7")] {
        assert_eq!(results["versions"][library], version);
    }
    let device = &results["devices"][0];
    assert_eq!(device["bus_id"], "0000:0b:00.0");
    assert_eq!(device["architecture"], "sm_90");
    assert_eq!(device["multiprocessors"], 132);
    assert_eq!(device["serial"], "GPU-64626c2d-3030-3030-3a30-623a30302e30");
}

#[test]
fn every_suite_runs_under_mpirun() {
    every_suite(true, "through IPC");
}

#[test]
fn every_suite_runs_in_one_process() {
    every_suite(false, "in one process");
}

#[test]
fn a_sweep_runs_from_the_smallest_messages_up() {
    let results = run("sweep all_reduce -b 8 -e 256K -f 32 -n 2", 3, false, "", 0);
    assert_all_ok(&results);
    let sizes = all_measurements(&results).iter().filter_map(|entry| entry["bytes"].as_u64()).sorted().dedup();
    assert_eq!(sizes.collect_vec(), [8, 256, 8192, 262_144]);
    assert!(all_measurements(&results).iter().all(|entry| entry["method"] == "NCCL ncclAllReduce"));
}

#[test]
fn a_card_copies_to_more_peers_than_it_may_have_at_once() {
    let results = run(&format!("p2p {SMALL}"), 10, false, "", 0);
    assert_all_ok(&results);
    assert_eq!(measurements(&results, "p2p").len(), 90);
}

#[test]
fn the_search_tells_apart_solutions_that_share_a_number() {
    // Only the fastest, the last of three with its number, takes as little as the double's 2 µs.
    let results = run(&format!("gemm {SMALL} --search 60"), 3, false, "", 0);
    assert_all_ok(&results);
    for entry in all_measurements(&results) {
        assert!((modelled_us(entry) - 2.0).abs() < 0.01, "{entry}");
    }
}

#[test]
fn fp8_is_unsupported_in_every_layout_but_tn() {
    let results = run(&format!("gemm-layouts {SMALL} --dtype fp8 --search 0"), 1, false, "", 0);
    assert!(all_measurements(&results).iter().any(|entry| entry["status"] == "unsupported"));
    for entry in all_measurements(&results) {
        assert_eq!(entry["status"], if entry["gemm"]["layout"] == "TN" { "ok" } else { "unsupported" }, "{entry}");
    }
    assert_eq!(alarms(&results), Vec::<&Value>::new());
}

/// With `fault` in each of `CALLS` on card 0.
fn run_with(fault: &str) -> Value {
    let suites = CALLS.iter().map(|(suite, ..)| suite).join(" ");
    let rules = CALLS.iter().map(|(_, call, _)| format!("{fault}:{call}:card=0")).join(";");
    run(&format!("{suites} {SMALL} --dtype fp16 --search 0"), 2, true, &format!("INJECT={rules}"), 1)
}

#[test]
fn an_error_names_the_call_and_the_status() {
    let results = run_with("error");
    for (suite, call, status) in CALLS {
        let words = format!("{} returned {status}", call.split(':').next().unwrap());
        let errors = measurements(&results, suite).iter().map(|entry| entry["error"].to_string()).collect_vec();
        assert!(errors.iter().any(|error| error.contains(&words)), "{suite}: no `{words}` in {errors:?}");
    }
}

#[test]
fn corruption_is_wrong_data_and_has_no_value() {
    let results = run_with("corrupt");
    for (suite, ..) in CALLS {
        let wrong = measurements(&results, suite).into_iter().filter(|entry| entry["status"] == "wrong-data");
        assert_eq!(wrong.map(|entry| &entry["value"]).dedup().collect_vec(), [&Value::Null], "{suite}");
    }
    assert!(!findings(&results, "wrong-data").is_empty());
}
