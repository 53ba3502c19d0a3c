//! The GEMM and memory suites, on the simulator and on the CPU. Those on a GPU's libraries are in `gpu`.

use serde_json::{Value, json};

use crate::support::{Outcome, Scratch, alarms, findings, measurements};

const SUITES: [&str; 4] = ["gemm", "gemm-layouts", "memory", "memory-ladder"];
const SMALL_ON_THE_CPU: &str = "--backend host --out run --shape 2x1x24x40@3x40x16 --memory-size 64K --search 0";

fn statuses<'a>(results: &'a Value, suite: &str) -> Vec<&'a str> {
    let mut statuses: Vec<_> =
        measurements(results, suite).iter().map(|entry| entry["status"].as_str().unwrap()).collect();
    statuses.dedup();
    statuses
}

#[test]
fn every_suite_is_checked_and_drawn_on_the_cpu() {
    let scratch = Scratch::default();
    scratch.run(&format!("run {} {SMALL_ON_THE_CPU} --dtype fp32", SUITES.join(" "))).exits(0);
    let results = scratch.results("run");
    for suite in SUITES {
        assert_eq!(statuses(&results, suite)[0], "ok", "{suite}");
        assert!(scratch.path(&format!("run/plots/{suite}.png")).exists(), "{suite}");
    }
    assert!(scratch.path("run/plots/roofline.png").exists());
    let gemm = measurements(&results, "gemm")[0];
    let teraflop = gemm["value"].as_f64().unwrap() * gemm["time_us"].as_f64().unwrap() * 1e-6;
    assert!((teraflop * 1e12 / f64::from(2 * 6 * 24 * 16 * 40) - 1.0).abs() < 1e-9, "{gemm}");
    assert_eq!(gemm["expected"], Value::Null, "a CPU is not in the catalogue");
}

#[test]
fn half_written_results_are_wrong_data() {
    let scratch = Scratch::default();
    scratch.run(&format!("run gemm gemm-layouts memory {SMALL_ON_THE_CPU} --dtype fp64 --fault corrupt:all")).exits(1);
    for suite in &SUITES[..3] {
        assert_eq!(statuses(&scratch.results("run"), suite), ["wrong-data"], "{suite}");
    }
}

#[test]
fn a_type_that_the_device_lacks_is_unsupported() {
    let scratch = Scratch::default();
    scratch.run(&format!("run gemm {SMALL_ON_THE_CPU} --dtype fp32,fp8")).exits(0);
    assert_eq!(statuses(&scratch.results("run"), "gemm"), ["ok", "unsupported"]);
}

#[cfg(feature = "mpi")]
#[test]
fn ranks_of_one_host_raise_no_alarm() {
    let scratch = Scratch::default();
    Outcome::of(&mut scratch.mpirun(2, &format!("run gemm memory {SMALL_ON_THE_CPU} --dtype fp32"))).exits(0);
    let results = scratch.results("run");
    assert_eq!([statuses(&results, "gemm"), statuses(&results, "memory")], [["ok"], ["ok"]]);
    assert_eq!(measurements(&results, "memory").len(), 4);
    assert!(alarms(&results).iter().all(|finding| finding["kind"] != "slow-compute"), "{results}");
}

#[test]
fn a_slow_card_is_named_against_its_siblings_and_its_rating() {
    let command = "run gemm memory --backend sim -g 4 --dtype fp8 --fault slow-card:2:0.6 --json";
    let results = Scratch::default().run(command).exits(1).json();
    let alarms: Vec<_> = alarms(&results).iter().map(|finding| json!([finding["kind"], finding["ranks"]])).collect();
    assert_eq!(alarms, [json!(["slow-compute", [2]])]);
    for entry in measurements(&results, "gemm") {
        assert_eq!(entry["expected"], 199.0 * entry["ranks"].as_array().unwrap().len() as f64);
    }
    assert!(measurements(&results, "memory").iter().all(|entry| entry["expected"] == 640.0));
}

#[test]
fn a_poor_layout_is_explained_and_not_blamed_on_the_cards() {
    let command = "run gemm --backend sim -g 2 --dtype fp8 --layout nn --json";
    let results = Scratch::default().run(command).exits(0).json();
    assert_eq!(results["verdict"], "pass");
    assert!(findings(&results, "slow-compute")[0]["advice"].as_str().unwrap().contains("T/N"));
}

#[test]
fn a_run_keeps_the_users_rated_figures_and_a_report_can_replace_them() {
    let scratch = Scratch::default();
    let rate =
        |gbps| scratch.write("mine.yaml", format!("- {{name: R9600D, dense: {{}}, memory_gbps: {gbps}, source: me}}"));
    let expected = |command| scratch.run(command).exits(0).json()["measurements"][0]["expected"].clone();
    rate(700);
    assert_eq!(expected("run memory --backend sim -g 1 --catalog mine.yaml --out run --json"), 700.0);
    rate(600);
    assert_eq!(expected("report run --json"), 700.0);
    assert_eq!(expected("report run --catalog mine.yaml --json"), 600.0);
}

#[test]
fn pytorchs_timings_are_set_beside_a_run() {
    let scratch = Scratch::default();
    scratch.run("run gemm --backend sim -g 1 --dtype fp8 --shape 4096x4096x4096 --out ours").exits(0);
    let (header, product) = (
        "host,device,bus_id,model,dtype,layout,batch,m,n,k,tunableop,time_us,tflops",
        "a,0,,R9600D,fp8,TN,1,4096,4096,4096",
    );
    scratch.write("torch.csv", format!("{header}\n{product},off,3436,40\n{product},on,1718,80\n"));
    scratch.run("import torch.csv --out theirs").exits(0);
    let text = scratch.run("compare ours theirs").stdout;
    let has_row = |tool: &str, figure: &str| text.lines().any(|line| line.contains(tool) && line.contains(figure));
    assert!(has_row("TN; PyTorch ", "40.0") && has_row("TN; PyTorch with TunableOp", "80.0"), "{text}");
    let text = scratch.run("compare theirs ours").exits(0).stdout;
    assert!(text.lines().any(|line| line.contains("with TunableOp") && line.contains("80.0")), "{text}");
}

#[test]
#[ignore = "needs PyTorch"]
fn the_pytorch_script_writes_what_import_reads() {
    let scratch = Scratch::default();
    let mut python = std::process::Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/jobs/torch_gemm.py")).arg("--out").arg(scratch.path("torch.csv"));
    python.args("--device cpu --dtype fp32 --shape 2x24x16x40 --layout NN,NT,TN,TT".split(' '));
    Outcome::of(&mut python).exits(0);
    let results = scratch.run("import torch.csv --json").exits(0).json();
    let products = measurements(&results, "gemm")
        .into_iter()
        .map(|entry| json!([entry["gemm"]["shape"], entry["gemm"]["layout"]]));
    assert_eq!(products.collect::<Vec<_>>(), ["NN", "NT", "TN", "TT"].map(|layout| json!(["2x24x16x40", layout])));
}

#[test]
fn bad_shapes_are_refused_before_anything_runs() {
    let scratch = Scratch::default();
    scratch.run("run gemm --backend host --out run --shape 64x64").refused("is not a shape");
    scratch.run("run gemm --backend host --out run --shape 2x8x8@3x8x8").refused("do not broadcast");
    let bytes = 3 * (4_000_000u64 + 32) * 4_000_000 * 4;
    for backend in ["host", "sim"] {
        let command =
            format!("run memory gemm --backend {backend} --out run --dtype fp32 --shape 4000000x4000000x4000000");
        scratch.run(&command).refused(&format!("needs {bytes} bytes"));
    }
    assert!(!scratch.path("run/results.json").exists());
}
