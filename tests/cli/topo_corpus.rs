//! Real captures against their answers, and one synthetic machine as four tools see it.

use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Outcome, Scratch, alarms, corpus, summary};

fn on_capture(command: &str, name: &str) -> Outcome {
    Outcome::of(Scratch::default().command(command).arg("--json").arg(corpus().join("topology").join(name)))
}

fn places(gpus: &Value) -> Vec<Value> {
    let place =
        |gpu: &Value| json!([gpu["bus_id"], gpu["numa"], gpu["switches"].as_array().cloned().unwrap_or_default()]);
    gpus.as_array().unwrap().iter().map(place).sorted_by_key(Value::to_string).collect()
}

#[test]
#[ignore = "needs COLLBENCH_CORPUS"]
fn corpus_captures_give_their_gpus_nodes_and_switches_and_blame_nothing() {
    let answers: Value =
        serde_json::from_slice(&std::fs::read(corpus().join("topology/expected.json")).unwrap()).unwrap();
    for (name, answer) in answers.as_object().unwrap().iter().filter(|(name, _)| !name.starts_with('_')) {
        if answer["gpu_count"].is_null() {
            on_capture("topo", name).exits(2);
            continue;
        }
        assert_eq!(places(&on_capture("topo", name).exits(0).json()["gpus"]), places(&answer["gpus"]), "{name}");
        let result = on_capture("doctor", name).exits(0).json();
        assert!(alarms(&result).iter().all(|finding| finding["summary"] == "Found no GPU"), "{name}: {result:#}");
    }
}

#[test]
#[ignore = "needs COLLBENCH_CORPUS"]
fn corpus_trees_give_nvidia_smis_classes_but_for_numa() {
    for name in ["asus-esc8000a-e12-4xrtx6000ada", "puget-wrx90-2xrtx6000ada"] {
        let table = std::fs::read_to_string(corpus().join(format!("topology/smi/{name}.nvidia-smi-topo.txt"))).unwrap();
        let table = table.replace("SYS", "NODE");
        let rows = table.lines().filter(|line| line.starts_with("GPU")).collect_vec();
        let classes =
            rows.iter().map(|row| row.split_whitespace().skip(1).take(rows.len()).collect_vec()).collect_vec();
        assert_eq!(on_capture("topo", &format!("lspci/{name}.tv.txt")).json()["paths"], json!(classes));
    }
}

#[test]
#[ignore = "needs COLLBENCH_CORPUS"]
fn corpus_virtual_switches_and_partitions_are_noted() {
    let note = |name| on_capture("topo", name).json()["note"].as_str().unwrap().to_owned();
    assert!(note("lspci/dell-8xh100-pex890xx.vvv.txt").contains("0000:16:00.0 + 0000:38:00.0"));
    assert!(note("sysfs/kfd-mi300x-cpx.tar.gz").contains("8 cards into 63 partitions"));
}

/// Makes `box`, and returns its truth and each source that describes it.
fn synthesise(scratch: &Scratch, options: &str) -> (Value, Vec<String>) {
    let run = |command: &mut Command| Outcome::of(command.current_dir(scratch.path(""))).exits(0);
    let truth = run(Command::new(corpus().join("../tools/make-sysroot")).arg("box").args(options.split_whitespace()));
    scratch.run("snapshot --root box box.tar.gz").exits(0);
    let mut sources = vec!["box".to_owned(), "box.tar.gz".to_owned()];
    for flags in ["-vvv", "-Dvvvnn", "-vvvn"] {
        let arguments = ["-A", "linux-sysfs", "-O", "sysfs.path=box/sys/bus/pci", flags];
        sources.push(format!("lspci{flags}"));
        scratch.write(&format!("lspci{flags}"), run(Command::new("lspci").args(arguments)).stdout);
    }
    (truth.json(), sources)
}

#[test]
#[ignore = "needs COLLBENCH_CORPUS"]
fn corpus_generator_gives_one_graph_through_every_tool() {
    for layout in ["2x2x4", "2x1x8", "1x3x5"] {
        let scratch = Scratch::default();
        let (truth, sources) = synthesise(&scratch, &format!("--layout {layout}"));
        let mut lstopo = Command::new("lstopo-no-graphics");
        lstopo.env("HWLOC_FSROOT", scratch.path("box")).env("HWLOC_COMPONENTS", "-x86");
        Outcome::of(lstopo.arg("--whole-io").arg(scratch.path("box.xml"))).exits(0);
        let paths = scratch.run("topo box --json").json()["paths"].clone();
        for source in sources.iter().map(String::as_str).chain(["box.xml"]) {
            let topo = scratch.run(&format!("topo {source} --json")).exits(0).json();
            assert_eq!((places(&topo["gpus"]), &topo["paths"]), (places(&truth["gpus"]), &paths), "{source}");
            assert!(topo["gpus"].as_array().unwrap().iter().all(|gpu| gpu["link"] == json!({"gen": 5, "width": 16})));
        }
    }
}

#[test]
#[ignore = "needs COLLBENCH_CORPUS"]
fn corpus_generators_faults_are_pinned_on_their_cards() {
    let all = ["fail link-degraded [5]", "fail small-bar [3]", "warn acs-redirect [8,9,10,11]"];
    for (options, expected) in [
        ("", &[][..]),
        ("--idle", &[]),
        ("--acs 2 --unprivileged", &[]),
        ("--idle --narrow 5:8", &all[..1]),
        ("--narrow 5:8 --small-bar 3 --acs 2", &all),
    ] {
        let scratch = Scratch::default();
        for source in synthesise(&scratch, options).1 {
            assert_eq!(
                summary(&scratch.run(&format!("doctor {source} --json")).json()),
                expected,
                "{options} {source}"
            );
        }
    }
}
