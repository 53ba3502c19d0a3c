//! `make test-gpu`: the backend on whatever GPUs this machine has. One is enough.
//!
//! These judge the backend and not the machine, so a slow link passes, and an error or wrong data does not.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{COLLECTIVES, Outcome, Scratch, all_measurements, measurements};

/// Keeps the tests under three minutes.
const MOST_GPUS: usize = 4;
const LEAST_SHARE_OF_PYTORCH: f64 = 0.98;

/// The vendor's `--backend`, and how many GPUs to use.
static MACHINE: LazyLock<(String, usize)> = LazyLock::new(|| {
    let mut reasons = String::new();
    for backend in ["rocm", "cuda"] {
        let scratch = Scratch::default();
        let outcome = scratch.run(&format!("host-copy --size 4K --out run --backend {backend}"));
        if outcome.code != Some(2) {
            let gpus = scratch.results("run")["devices"].as_array().unwrap().len();
            return (format!("--backend {backend} --out run --timeout 60"), gpus.min(MOST_GPUS));
        }
        reasons += &outcome.stderr;
    }
    panic!("no GPU:\n{reasons}")
});

/// Runs to the end with nothing wrong. What the machine lacks, such as FP8 or peer access, may be unsupported.
fn sound_results(scratch: &Scratch, command: &mut Command) -> Value {
    let outcome = Outcome::of(command);
    println!("{}{}", outcome.stdout, outcome.stderr);
    assert!(matches!(outcome.code, Some(0 | 1)), "exit {:?}", outcome.code);
    let results = scratch.results("run");
    assert_eq!(results["incidents"], serde_json::json!([]));
    for entry in all_measurements(&results) {
        assert!(entry["value"].as_f64() > Some(0.0) || entry["status"] == "unsupported", "{entry}");
    }
    results
}

fn in_one_process(arguments: &str) -> Value {
    let scratch = Scratch::default();
    sound_results(&scratch, &mut scratch.command(&format!("{arguments} {}", MACHINE.0)))
}

/// Hides all but the GPU that the runtime, and so PyTorch, numbers 0. HIP reads CUDA's variable if its own is unset.
fn on_first_gpu(command: &mut Command) -> &mut Command {
    let is_for_hip = std::env::var("HIP_VISIBLE_DEVICES").is_ok() && MACHINE.0.contains("rocm");
    let variable = if is_for_hip { "HIP_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" };
    let visible = std::env::var(variable).unwrap_or_else(|_| "0".to_owned());
    command.env(variable, visible.split(',').next().unwrap())
}

#[track_caller]
fn assert_measured(results: &Value, suites: &str) {
    for suite in suites.split(' ') {
        assert!(
            measurements(results, suite).iter().any(|entry| entry["status"] == "ok"),
            "nothing measured in {suite}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_card_computes_and_copies() {
    let shapes = "--shape 1024x1024x1024,2x1x256x512@1x3x512x128";
    for (suites, options) in [
        ("gemm memory memory-ladder host-copy", format!("{shapes} --search 0.2 --memory-size 32M")),
        ("gemm-layouts", "--shape 1024x512x256 --dtype fp16,fp8 --out-dtype fp16 --search 0".to_owned()),
    ] {
        assert_measured(&in_one_process(&format!("{suites} {options} -g 1")), suites);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn two_ranks_on_one_card_share_buffers_through_ipc() {
    let (scratch, suites) = (Scratch::default(), "p2p p2p-pull p2p-kernel p2p-staged p2p-bidir p2p-latency");
    let mut command = scratch.mpirun(2, &format!("{suites} {}", MACHINE.0));
    command.env("COLLBENCH_RANKS_PER_GPU", "2");
    assert_measured(&sound_results(&scratch, on_first_gpu(&mut command)), suites);
}

#[test]
#[ignore = "needs a GPU"]
fn cards_reach_each_other_with_and_without_a_launcher() {
    let (scratch, (options, gpus)) = (Scratch::default(), &*MACHINE);
    if *gpus < 2 {
        return println!("skipped: there is one GPU");
    }
    let suites = "p2p p2p-pull p2p-kernel p2p-staged p2p-bidir p2p-latency contention pairs tiers";
    let launched = sound_results(&scratch, &mut scratch.mpirun(*gpus, &format!("{suites} {options}")));
    for results in [launched, in_one_process(&format!("{suites} -g {gpus}"))] {
        assert_measured(&results, "p2p-staged pairs tiers");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_collective_gives_the_right_data() {
    for collective in COLLECTIVES {
        let sweep = format!("sweep {collective} -b 16M -e 16M -n 3 -d half -o all --ranks 0-{}", MACHINE.1 - 1);
        assert_measured(&in_one_process(&sweep), "sweep");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn copy_and_gemm_keep_up_with_pytorch() {
    let scratch = Scratch::default();
    let python =
        |arguments: &[&str]| Outcome::of(Command::new("python3").args(arguments).current_dir(scratch.path("")));
    if python(&["-c", "import torch; assert torch.cuda.device_count() > 0"]).code != Some(0) {
        return println!("skipped: PyTorch is not installed, or sees no GPU");
    }
    let (jobs, shape) = (concat!(env!("CARGO_MANIFEST_DIR"), "/jobs"), "4096x4096x4096");
    python(&[&format!("{jobs}/torch_gemm.py"), "--device", "0", "--dtype", "fp16", "--shape", shape]).exits(0);
    let copy: f64 = python(&[&format!("{jobs}/torch_copy.py")]).exits(0).stdout.trim().parse().unwrap();
    let csv = scratch.read("torch-gemm.csv");
    let untuned = csv.lines().find(|row| row.contains(",off,")).unwrap().rsplit(',').next().unwrap();

    let mut command = scratch.command(&format!("gemm memory --dtype fp16 --shape {shape} {}", MACHINE.0));
    let results = sound_results(&scratch, on_first_gpu(&mut command));
    let ours = |wanted: fn(&&Value) -> bool| all_measurements(&results).iter().find(wanted).unwrap()["value"].as_f64();
    let shares = [
        ("GEMM, TFLOP/s", ours(|entry| entry["suite"] == "gemm"), untuned.parse().unwrap()),
        ("copy, GB/s", ours(|entry| entry["memory"]["kernel"] == "copy"), copy),
    ]
    .map(|(what, ours, theirs)| {
        println!("{what}: collbench {:.1}, PyTorch {theirs:.1}", ours.unwrap());
        ours.unwrap() / theirs
    });
    assert!(shares.iter().all(|share| *share >= LEAST_SHARE_OF_PYTORCH), "{shares:?}");
}
