//! The GEMM search on the test double. Of its six solutions here, 4 is the fastest, 3 the next, and 1 the slowest.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::gpu::{SMALL, assert_all_ok, modelled_us, on_double};
use crate::support::{Scratch, alarms, findings, measurements};

#[track_caller]
fn run(cards: usize, search: &str, settings: &str, exit: i32) -> Value {
    let scratch = Scratch::default();
    let command = scratch.command(&format!("gemm memory {SMALL} --dtype fp16 --search {search}"));
    on_double(command, cards, &format!("SOLUTIONS=6 {settings}")).exits(exit);
    scratch.results("run")
}

/// All cards together, each of them meanwhile, and a sample of them alone.
fn gemms(results: &Value) -> Vec<&Value> {
    measurements(results, "gemm")
}

#[track_caller]
fn assert_methods_say(results: &Value, words: &[&str]) {
    assert_all_ok(results);
    for entry in gemms(results) {
        assert!(words.iter().all(|word| entry["method"].as_str().unwrap().contains(word)), "{entry}");
    }
}

#[test]
fn the_cards_share_all_700_solutions_and_then_time_the_fastest() {
    let scratch = Scratch::default();
    let mut command = scratch.mpirun(4, &format!("gemm {SMALL} --dtype fp16 --search 60"));
    command.env("COLLBENCH_DOUBLE_TRACE", scratch.path("trace"));
    on_double(command, 4, "").exits(0);
    let results = scratch.results("run");
    assert_methods_say(&results, &["solution 466,", "700 tried of 700 on 4 cards;"]);
    // The double's fastest takes 2 µs, and 3 ms more at its first launch.
    assert!(gemms(&results).iter().all(|entry| (modelled_us(entry) - 2.0).abs() < 0.01));
    assert_eq!(gemms(&results).iter().filter(|entry| entry["all_busy"] == true).count(), 4);

    let trace = scratch.read("trace");
    let launches = trace.lines().filter_map(|line| line.strip_prefix("solution ")?.split_once(' ')).collect_vec();
    assert_eq!(launches.iter().map(|(_, number)| number).unique().count(), 700);
    assert!(launches.iter().counts_by(|(card, _)| card).values().all(|count| (175..190).contains(count)));
}

#[test]
fn a_solution_that_one_card_refused_gets_a_second_try() {
    let results = run(3, "60", "INJECT=error:hipblasLtMatmul:card=1:solution=4:count=1", 0);
    assert_methods_say(&results, &["solution 4,", "padded by 0"]);
    assert_eq!(alarms(&results), Vec::<&Value>::new());
}

#[test]
fn the_cards_change_to_the_padding_that_won() {
    // The tight D has 2,048 bytes.
    let results = run(2, "60", "INJECT=error:hipblasLtMatmul:solution=4:max-bytes=2K", 0);
    assert_methods_say(&results, &["solution 4,", "padded by 32"]);
}

#[test]
fn a_card_that_fails_in_the_search_leaves_the_others_their_figures() {
    let results = run(3, "60", "INJECT=stream-error:hipblasLtMatmul:card=0", 1);
    for entry in gemms(&results) {
        assert_eq!(entry["status"], if entry["ranks"][0] == 0 { "error" } else { "ok" }, "{entry}");
    }
    assert_eq!(findings(&results, "error")[0]["ranks"], json!([0]));
}

#[test]
fn searches_that_are_cut_off_blame_nobody() {
    let results = run(4, "0.01", "SOLUTIONS=50000", 0);
    assert_methods_say(&results, &["search cut off", gemms(&results)[0]["method"].as_str().unwrap()]);
    assert_eq!(alarms(&results), Vec::<&Value>::new());
}

#[test]
fn a_suspect_is_measured_again_without_a_new_search() {
    // Card 1 runs the slowest solution twice in its share of one search.
    let results = run(3, "60", "SLOW_CARD=1=2 INJECT=stream-error:hipblasLtMatmul:card=1:solution=1:nth=3", 1);
    assert_methods_say(&results, &["solution 4,"]);
    assert!(gemms(&results).iter().any(|entry| entry["ranks"] == json!([1]) && entry["passes"].is_array()));
    assert!(findings(&results, "slow-together").is_empty());
}

#[test]
fn a_solution_that_is_wrong_on_every_card_is_passed_over() {
    let results = run(2, "60", "INJECT=corrupt:hipblasLtMatmul:solution=4", 0);
    assert_methods_say(&results, &["solution 3,", "passed over for wrong data: solution 4"]);
}

#[test]
fn a_card_that_is_wrong_in_every_solution_or_alone_in_one_gives_wrong_data() {
    for rule in ["card=1", "card=1:solution=4"] {
        let results = run(2, "60", &format!("INJECT=corrupt:hipblasLtMatmul:{rule}"), 1);
        for entry in gemms(&results) {
            assert_eq!(entry["status"], if entry["ranks"] == json!([0]) { "ok" } else { "wrong-data" }, "{rule}");
        }
    }
}

#[test]
fn a_rated_type_that_the_library_refuses_is_unsupported_and_a_warning() {
    for settings in [
        "NO_GEMM=fp16",
        "INJECT=error:hipblasLtMatmul:status=7",
        "INJECT=error:hipblasLtMatmulDescSetAttribute:status=7",
    ] {
        let results = run(2, "60", settings, 0);
        assert_eq!(gemms(&results).iter().filter(|entry| entry["status"] == "unsupported").count(), 5, "{settings}");
        let finding = findings(&results, "missing-type")[0];
        assert_eq!((&finding["severity"], &finding["ranks"]), (&json!("warn"), &json!([0, 1])));
    }
}

#[test]
fn a_failure_of_the_padded_product_leaves_the_tight_one() {
    let results = run(1, "60", "INJECT=error:hipblasLtMatmulAlgoGetHeuristic:status=3:nth=2:count=1", 0);
    assert_methods_say(&results, &["solution 4,", "padding not tried", "padded by 0"]);
}
