//! Copies and collectives between the ranks of one host.

use crate::checks::{assert_all_measured, assert_some_measured, sound_results};
use crate::job::{Job, Ranks};
use crate::machine::GPUS;

/// The time of a matrix grows with the square of this.
const MAX_GPUS: usize = 4;
const COPIES: &str = "p2p p2p-pull p2p-kernel p2p-staged p2p-bidir p2p-latency";

#[test]
#[ignore = "needs a GPU"]
fn two_ranks_on_one_card_copy_through_ipc() {
    let arguments = format!("{COPIES} {} --timeout 20", GPUS.sized("", "--size 64K"));
    assert_all_measured(&sound_results(Job::measure("ipc", Ranks::SharingACard(2), &arguments)), COPIES);
}

#[test]
#[ignore = "needs a GPU"]
fn cards_reach_each_other_with_and_without_a_launcher() {
    let gpus = GPUS.bus_ids.len().min(MAX_GPUS);
    if gpus < 2 {
        skip!("there is only one GPU");
    }
    let arguments = format!("{COPIES} contention pairs tiers {} --timeout 30", GPUS.sized("", "--size 64K"));
    for (name, ranks, count) in [
        ("cards-launched", Ranks::OnePerCard(gpus), String::new()),
        ("cards-in-one-process", Ranks::OneProcess, format!("-g {gpus}")),
    ] {
        let results = sound_results(Job::measure(name, ranks, &format!("{arguments} {count}")));
        assert_some_measured(&results, "p2p-staged pairs tiers");
    }
}
