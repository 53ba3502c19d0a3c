//! The check that the card makes of its own buffers, against the test double: what must fail, and what it reads back.

use serde_json::Value;

use crate::gpu::{assert_all_ok, on_double};
use crate::support::{Scratch, all_measurements};

const SUITES: &str = "p2p pairs memory --backend rocm --out run --size 1M --memory-size 1M";

/// The status and error of every measurement, with this rule of the double's in force.
fn outcomes(suites: &str, rule: &str) -> Vec<(String, String)> {
    let scratch = Scratch::default();
    on_double(scratch.command(suites), 2, &format!("INJECT={rule}")).exits(1);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    all_measurements(&scratch.results("run"))
        .iter()
        .map(|entry| (text(&entry["status"]), text(&entry["error"])))
        .collect()
}

#[track_caller]
fn assert_all(outcomes: &[(String, String)], status: &str, words: &str) {
    assert!(!outcomes.is_empty());
    assert!(outcomes.iter().all(|(found, error)| found == status && error.contains(words)), "{outcomes:?}");
}

#[test]
fn only_the_outcome_comes_back_to_the_host() {
    let scratch = Scratch::default();
    let mut command = scratch.command(SUITES);
    command.env("COLLBENCH_DOUBLE_TRACE", scratch.path("trace"));
    on_double(command, 2, "").exits(0);
    assert_all_ok(&scratch.results("run"));
    let trace = scratch.read("trace");
    let read_back: Vec<&str> = trace.lines().filter(|line| line.starts_with("to-host")).collect();
    // Two copies, both ends of an all-reduce, and two kernels on each card.
    assert!(read_back.len() >= 8 && read_back.iter().all(|line| line.ends_with(" bytes=16")), "{read_back:?}");
}

#[test]
fn a_half_written_buffer_fails() {
    let copies = outcomes("p2p --backend rocm --out run --size 1M", "corrupt:hipMemcpyAsync:min-bytes=1M");
    assert_all(&copies, "wrong-data", "byte 524288 of 1048576 was never written");
}

#[test]
fn one_flipped_bit_fails_wherever_it_is() {
    // The first byte, one in the middle, the last of the last whole word, and the last of all.
    for byte in [0, 500_001, 999_999, 1_000_002] {
        let rule = format!("flip:hipMemcpyAsync:min-bytes=1000003:byte={byte}");
        let copies = outcomes("p2p --backend rocm --out run --size 1000003", &rule);
        assert_all(&copies, "wrong-data", &format!("byte {byte} of 1000003 is wrong"));
    }
}

#[test]
fn a_check_that_did_not_run_or_ran_in_part_cannot_pass() {
    for kind in ["skip", "corrupt"] {
        let rule = format!("{kind}:hipModuleLaunchKernel:kernel=check_words");
        assert_all(&outcomes(SUITES, &rule), "error", "the data is unchecked");
    }
}

#[test]
fn the_outcome_of_an_earlier_check_cannot_pass_for_a_later_one() {
    // From each card's second check on, neither the kernel nor the poisoning of its outcome happens.
    let rules = "skip:hipModuleLaunchKernel:kernel=check_words:nth=2;skip:hipMemsetD8Async:max-bytes=16:nth=2";
    let copies = outcomes("p2p p2p-kernel --backend rocm --out run --size 1M", rules);
    assert_eq!([&copies[0].0, &copies[1].0], ["ok", "ok"]);
    assert_all(&copies[2..], "error", "the data is unchecked");
}

#[test]
fn a_fill_that_did_not_run_cannot_pass() {
    assert_all(&outcomes(SUITES, "skip:hipModuleLaunchKernel:kernel=fill_words"), "wrong-data", "is wrong");
}
