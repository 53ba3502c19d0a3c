//! `collbench tune`.

use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::double::CUDA_PATH;
use crate::gpu::on_double;
use crate::support::{Outcome, Scratch, findings};

const ON_THE_DOUBLE: &str = "tune --size 4M --out run";
const WITH_A_GAIN: &str = "tune --backend sim --fault p2p-level:PXB --fault channels:2";

fn variables_in(scratch: &Scratch, file: &str) -> String {
    scratch.read(&format!("run/{file}")).lines().filter(|line| !line.starts_with('#')).join(" ")
}

fn rejected(results: &Value) -> Vec<String> {
    let trials = results["tuning"]["trials"].as_array().unwrap().iter().filter(|trial| trial["status"] != "ok");
    trials.map(|trial| format!("{} {}", trial["status"], trial["variables"]).replace('"', "")).collect()
}

#[test]
fn settings_that_hang_corrupt_or_fail_are_rejected_however_fast_they_are() {
    let scratch = Scratch::default();
    let responses = [
        "SYS,32,-,-,- 0.1 0.1 hang",
        "PHB,32,-,-,- 0.1 0.1 flip",
        "PXB,32,-,-,- 0.1 0.1 error",
        "-,-,16777216,-,- 1 0.8 ok",
        "-,-,16777216,-,LL 0.5 2 ok",
        "-,-,-,-,LL 0.5 2.5 ok",
    ];
    scratch.write("responses", responses.join("\n"));
    let arguments = format!("{ON_THE_DOUBLE} --backend cuda");
    let mut command = if cfg!(feature = "mpi") { scratch.mpirun(2, &arguments) } else { scratch.command(&arguments) };
    command.env("CUDA_PATH", &*CUDA_PATH);
    on_double(command, 2, &format!("RESPONSES={}", scratch.path("responses").display())).exits(0);

    let results = scratch.results("run");
    let expected = [("timeout", "SYS"), ("wrong-data", "PHB"), ("error", "PXB")].map(|(status, level)| {
        format!("{status} {{NCCL_MAX_NCHANNELS:32,NCCL_MIN_NCHANNELS:32,NCCL_P2P_LEVEL:{level}}}")
    });
    assert_eq!(rejected(&results), expected);
    assert_eq!((&results["incidents"], &findings(&results, "setting")[0]["severity"]), (&json!([]), &json!("warn")));
    assert_eq!(variables_in(&scratch, "tuned.env"), "NCCL_BUFFSIZE=16777216");
    assert_eq!(variables_in(&scratch, "tuned-small.env"), "NCCL_PROTO=LL");
    assert!(scratch.read("run/tuned.env").contains("# For NCCL 2.27.7") && scratch.path("run/plots/tune.png").exists());
    assert!(results["tuning"]["kept"].as_array().unwrap().iter().all(|kept| kept["unconfirmed"] == json!([])));
    let rows = "allreduce,0,1048575,ring,ll,4,1,2\nallreduce,1048576,18446744073709551615,ring,simple,4,1,2\n";
    assert_eq!(scratch.read("run/tuner.csv"), rows);

    let mut shell = Command::new("sh");
    shell.args(["-c", "set -a; . ./tuned.env; printenv NCCL_BUFFSIZE"]).current_dir(scratch.path("run"));
    assert_eq!(Outcome::of(&mut shell).exits(0).stdout, "16777216\n");
}

#[test]
fn what_is_set_already_stays_and_a_winner_that_the_log_lacks_is_marked() {
    let scratch = Scratch::default();
    scratch.write("responses", "-,2,-,Tree,Simple 0.5 0.5 ok");
    let mut command = scratch.command(&format!("{ON_THE_DOUBLE} --backend rocm"));
    command.envs([("NCCL_MIN_NCHANNELS", "2"), ("NCCL_P2P_DISABLE", "0")]);
    on_double(command, 2, &format!("NO_LOG=1 RESPONSES={}", scratch.path("responses").display())).exits(0);
    let expected = "NCCL_ALGO=Tree NCCL_MIN_NCHANNELS=2 NCCL_P2P_DISABLE=0 NCCL_PROTO=Simple";
    assert_eq!(variables_in(&scratch, "tuned.env"), expected);
    let results = scratch.results("run");
    assert_eq!(rejected(&results), [""; 0], "the protocol that deadlocks is not tried");
    assert!(findings(&results, "setting")[0]["summary"].as_str().unwrap().ends_with("read NCCL_ALGO."));
}

#[test]
fn the_default_is_kept_where_nothing_beats_it() {
    let scratch = Scratch::default();
    let results = scratch.run("tune --backend sim --tier switch --out run --json").exits(0).json();
    assert_eq!(results["tuning"]["ranks"], json!([0, 1, 2, 3]));
    assert_eq!(variables_in(&scratch, "tuned.env"), "");
    assert!(scratch.read("run/tuned.env").contains("no setting beat the default"));
}

#[test]
fn a_tier_means_its_first_group_and_a_search_does_not_vouch_for_the_machine() {
    let outcome = Scratch::default().run("tune --backend sim --tier switch --exclude 5 --fault narrow:1:1").exits(0);
    assert!(outcome.stdout.contains("for ranks 0-3,") && outcome.stdout.contains(", not-judged: "), "{outcome:?}");
    assert!(outcome.stdout.contains("only 4 of 16 ranks were tested"), "{outcome:?}");
}

#[test]
fn the_simulator_answers_to_the_tuned_variables() {
    let scratch = Scratch::default();
    let mut command = scratch.command("tiers --backend sim --tier-sizes 8 --fault p2p-level:PXB --json");
    assert_eq!(findings(&Outcome::of(&mut command).exits(0).json(), "transport").len(), 1);
    assert_eq!(findings(&Outcome::of(command.env("NCCL_P2P_LEVEL", "SYS")).exits(0).json(), "transport").len(), 0);
}

#[test]
fn sixteen_simulated_cards_take_under_five_minutes_of_virtual_time() {
    let results =
        Scratch::default().run(&format!("{WITH_A_GAIN} --fault hang-with:NCCL_ALGO=Ring --json")).exits(0).json();
    assert!(results["seconds"]["tune"].as_f64().unwrap() + results["start_up_seconds"].as_f64().unwrap() < 300.0);
    assert!(results["tuning"]["kept"][2]["large_speedup"].as_f64() > Some(1.5));
}

#[test]
fn a_setting_that_took_the_host_down_is_not_tried_again() {
    let scratch = Scratch::default();
    scratch.run(&format!("{WITH_A_GAIN} --out whole")).exits(0);
    let journal = scratch.read("whole/journal.jsonl");
    let fatal = journal.find("\"NCCL_P2P_LEVEL\":\"PHB\"").unwrap();
    scratch.write("run/journal.jsonl", &journal[..=fatal + journal[fatal..].find('\n').unwrap()]);
    assert!(scratch.run("report run").exits(3).stdout.contains("the end of the search"));
    assert!(!scratch.path("run/tuned.env").exists());
    let results = scratch.run("tune --resume run --json").exits(0).json();
    assert_eq!(rejected(&results), ["timeout {NCCL_MAX_NCHANNELS:32,NCCL_MIN_NCHANNELS:32,NCCL_P2P_LEVEL:PHB}"]);
    assert!(variables_in(&scratch, "tuned.env").contains("NCCL_P2P_LEVEL=SYS"));
}

#[test]
fn a_machine_that_fails_with_the_default_is_not_tuned() {
    let scratch = Scratch::default();
    scratch.run("tune --backend sim --fault corrupt:3 --out run").exits(1);
    assert!(!scratch.path("run/tuned.env").exists());
    scratch.run("tune --backend sim --size 1M").refused("--size must be 4M or more");
    scratch.run("tune --backend sim --tier rack").refused("no tier or group `rack`");
    scratch.run("tune --backend sim -g 1").refused("needs two ranks");
}

#[test]
#[cfg(feature = "mpi")]
fn on_the_host_it_tries_the_mpis_own_algorithms() {
    let scratch = Scratch::default();
    let results = Outcome::of(&mut scratch.mpirun(2, "tune --backend host --json")).exits(0).json();
    let tried = results["tuning"]["trials"].as_array().unwrap().iter().map(|trial| trial["variables"].to_string());
    assert!(tried.unique().count() >= 5 && rejected(&results).is_empty());
}
