//! `collbench import`, on small logs and on the corpus of real ones.

use std::path::Path;

use serde_json::Value;

use crate::support::{Outcome, Scratch, alarms, corpus, findings, measurements};
use crate::sysroot::Sysroot;

fn import(scratch: &Scratch, log: &Path) -> Outcome {
    Outcome::of(scratch.command("import --json").arg(log))
}

#[test]
fn a_matrix_gets_a_diagnosis_and_heatmaps() {
    let scratch = Scratch::default();
    scratch.write("m.csv", "0,50,50,50\n50,0,50,50\n20,20,0,20\n50,50,50,0\n");
    let results = scratch.run("import m.csv --out run --json").exits(1).json();
    assert_eq!((&results["origin"], &results["backend"]), (&"imported".into(), &"csv".into()));
    assert_eq!(findings(&results, "asymmetry")[0]["pairs"], serde_json::json!([[2, 0], [2, 1], [2, 3]]));
    assert!(scratch.path("run/plots/p2p.png").exists() && scratch.path("run/plots/asymmetry.png").exists());
}

#[test]
fn every_format_gives_a_run_that_opens_again() {
    let scratch = Scratch::default();
    let logs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/logs")).unwrap();
    let logs: Vec<_> = logs.map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("README.md")).collect();
    let first = Outcome::of(scratch.command("import --json --out all").args(&logs)).json();
    assert_eq!(scratch.run("report all --json").json(), first);
    assert!(first["backend"].as_str().unwrap().split(", ").count() >= 9, "{}", first["backend"]);
}

#[test]
fn a_runs_own_csv_imports_with_the_same_cells() {
    let scratch = Scratch::default();
    let suites = ["p2p", "p2p-latency", "p2p-bidir", "pairs", "pairs-latency"];
    let run = scratch.run(&format!("{} --backend sim -g 4 --out run --json", suites.join(" "))).exits(0).json();
    for suite in suites {
        let imported = scratch.run(&format!("import run/csv/{suite}.csv --json")).exits(0).json();
        for cell in measurements(&run, suite) {
            let twin = measurements(&imported, suite).into_iter().find(|twin| twin["ranks"] == cell["ranks"]).unwrap();
            assert!((twin["value"].as_f64().unwrap() - cell["value"].as_f64().unwrap()).abs() < 0.01);
            assert_eq!(twin["unit"], cell["unit"]);
        }
    }
}

#[test]
fn rows_are_placed_by_labels_at_their_end_or_by_their_blank_diagonal() {
    let labels_last = "GPU2,GPU1,GPU0,\n50.2,50.1,,GPU0\n51.2,,51.0,GPU1\n,52.1,52.0,GPU2\n";
    let other_names = ",GPU0,GPU1,GPU2\nleft,,50.1,50.2\nmiddle,51.0,,51.2\nright,52.0,52.1,\n";
    for matrix in [labels_last, other_names] {
        let scratch = Scratch::default();
        scratch.write("m.csv", matrix);
        let results = scratch.run("import m.csv --json").exits(0).json();
        assert_eq!(measurements(&results, "p2p").len(), 6, "{matrix}");
        for cell in measurements(&results, "p2p") {
            assert_eq!(
                format!("{:.1}", cell["value"].as_f64().unwrap()),
                format!("5{}.{}", cell["ranks"][0], cell["ranks"][1])
            );
        }
    }
}

#[test]
fn a_sampled_matrix_lacks_cells_and_not_peer_access_and_a_small_table_is_no_matrix() {
    let scratch = Scratch::default();
    scratch.run("p2p --backend sim -g 8 --matrix sampled --out run").exits(0);
    assert!(alarms(&scratch.run("import run/csv/p2p.csv --json").exits(3).json()).is_empty());
    scratch.run("sweep all_reduce --backend sim -b 1M -e 64M -f 4 --out sweep").exits(0);
    scratch.run("import sweep/csv/sweep-fit.csv").refused("no known format");
}

#[test]
fn cut_logs_never_pass_and_other_text_leaves_no_folder() {
    let scratch = Scratch::default();
    scratch.write("cut.txt", "Unidirectional P2P=Enabled Bandwidth Matrix (GB/s)\n D\\D 0 1\n 0 900.00 26.00\n");
    scratch.run("import cut.txt").exits(3);
    scratch.write("note.txt", "The machine feels slow.\n");
    scratch.run("import note.txt --out none").refused("nvbandwidth");
    assert!(!scratch.path("none").exists());
}

#[test]
fn a_log_that_ends_in_a_signal_never_passes() {
    let scratch = Scratch::default();
    let table = "Unidirectional P2P=Enabled Bandwidth Matrix (GB/s)\n D\\D 0 1\n 0 900.00 26.00\n 1 26.00 900.00\n";
    for (end, code) in [("root@killed-01:~#", 0), ("Killed", 3), ("run.sh: line 3: 41 Terminated ./p2p", 3)] {
        scratch.write("log.txt", format!("{table}{end}\n"));
        scratch.run("import log.txt").exits(code);
    }
    scratch.write("log.txt", format!("{table}Aborted\n"));
    let results = scratch.run("import log.txt --json").exits(1).json();
    assert!(findings(&results, "error")[0]["summary"].as_str().unwrap().ends_with("run that log.txt records."));
}

#[test]
fn a_bare_matrix_without_a_row_says_so() {
    let scratch = Scratch::default();
    scratch.write("last.csv", ",50.1,50.1,50.1\n50.1,,50.1,50.1\n50.1,50.1,,50.1\n");
    let results = scratch.run("import last.csv --json").exits(3).json();
    assert_eq!(results["missing"][0], "last.csv: the matrix has only 3 of its 4 rows");
    scratch.write("second.csv", "0,50.1,50.1,50.1\n50.1,50.1,0,50.1\n50.1,50.1,50.1,0\n");
    scratch.run("import second.csv").refused("a row is missing");
}

#[test]
fn a_captured_topology_brings_its_platform_findings() {
    let scratch = Scratch::default();
    Sysroot::new(&scratch, 1, 3).train(1, "32.0", 8);
    scratch.write("m.csv", "0,25.5,50.5\n25.5,0,25.5\n50.5,25.5,0\n");
    let results = scratch.run("import m.csv --topology box --json").exits(1).json();
    assert_eq!(findings(&results, "link-degraded")[0]["ranks"], serde_json::json!([1]));
}

#[test]
#[ignore = "needs COLLBENCH_CORPUS"]
fn corpus_logs_give_their_cells_and_their_faults() {
    let logs = corpus().join("logs");
    let expected: Value = serde_json::from_str(&std::fs::read_to_string(logs.join("expected.json")).unwrap()).unwrap();
    let mut problems = Vec::new();
    for (name, expected) in expected.as_object().unwrap() {
        let results = import(&Scratch::default(), &logs.join(name)).json();
        let found = [
            cell_problem(expected, &results),
            figure_problem(expected, &results),
            diagnosis_problem(expected, &results),
        ];
        problems.extend(found.into_iter().flatten().map(|problem| format!("{name}: {problem}")));
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

fn cell_problem(expected: &Value, results: &Value) -> Option<String> {
    let one_way = if expected["concurrent"] == true { "contention" } else { "p2p" };
    for (key, suite) in [("spot_cells", one_way), ("bidirectional_spot_cells", "p2p-bidir")] {
        for spot in expected[key].as_array().into_iter().flatten() {
            let ranks = serde_json::json!([spot["src"], spot["dst"]]);
            let cell = |suite| measurements(results, suite).into_iter().find(|cell| cell["ranks"] == ranks);
            // What a tool prints for a pair without peer access is a staged copy.
            let staged = cell(suite).is_some_and(|cell| cell["status"] == "unsupported") && spot["gbps"].is_number();
            let tolerance = if staged { 0.02 } else { 0.0 };
            let value = cell(if staged { "p2p-staged" } else { suite }).map(|cell| cell["value"].as_f64());
            let agrees = match (value, spot["gbps"].as_f64()) {
                (Some(Some(value)), Some(wanted)) => (value / wanted - 1.0).abs() <= tolerance,
                (value, wanted) => value == Some(wanted),
            };
            if !agrees {
                return Some(format!("{spot} reads {value:?}"));
            }
        }
    }
    let gpus = results["devices"].as_array().unwrap().len();
    (expected["gpus"] != gpus).then(|| format!("{gpus} GPUs"))
}

fn figure_problem(expected: &Value, results: &Value) -> Option<String> {
    let largest = measurements(results, "sweep").into_iter().find(|row| row["bytes"] == expected["largest_size"]);
    for (key, scale) in [("oop_busbw_gbps", 1.0), ("latency_us", 1.0), ("mb_per_s", 1e-3)] {
        let Some(wanted) = expected[key].as_f64() else { continue };
        if !largest.and_then(|row| row["value"].as_f64()).is_some_and(|value| (value - wanted * scale).abs() < 1e-6) {
            return Some(format!("{key} is not {wanted}"));
        }
    }
    let op = largest.and_then(|row| row["collective"]["op"].as_str()).map(|op| op.replace('_', ""));
    if expected["collective"].as_str().is_some_and(|wanted| Some(wanted) != op.as_deref()) {
        return Some(format!("the collective is {op:?}"));
    }
    let first_gemm = measurements(results, "gemm").first().and_then(|gemm| gemm["value"].as_f64());
    let wanted = expected["gflops"][0].as_f64()?;
    first_gemm.is_none_or(|value| (1e3 * value - wanted).abs() > 1e-3).then(|| format!("{first_gemm:?} TFLOP/s"))
}

fn diagnosis_problem(expected: &Value, results: &Value) -> Option<String> {
    let (label, detail) = expected["label"].as_str()?.split_once(':').unwrap_or((expected["label"].as_str()?, "null"));
    let detail: Value = serde_json::from_str(detail).unwrap();
    let has = |kind| !findings(results, kind).is_empty();
    let is_named = match (label, expected["status"].as_str()) {
        (_, Some("wrong_data")) => has("wrong-data") && results["verdict"] == "fail",
        (_, Some("truncated")) => results["verdict"] == "incomplete",
        ("healthy", _) => alarms(results).is_empty() && results["verdict"] == "pass",
        ("asymmetric", _) => findings(results, "asymmetry").iter().any(|finding| finding["pairs"] == detail),
        ("slow_device", _) => alarms(results).iter().any(|finding| finding["ranks"] == detail),
        ("p2p_unavailable", _) => has("no-peer-access"),
        ("uniformly_slow", _) => !alarms(results).is_empty(),
        _ => true,
    };
    let summaries: Vec<_> =
        alarms(results).iter().map(|finding| format!("{} {}", finding["kind"], finding["summary"])).collect();
    (!is_named).then(|| format!("is {label}, but the verdict is {} with {summaries:?}", results["verdict"]))
}
