//! Files that released versions stored. They are never regenerated, and every later version must open them whole.

use serde_json::Value;

use crate::support::{Scratch, all_measurements, checkout};

fn format_1(name: &str) -> String {
    std::fs::read_to_string(checkout("tests/fixtures/format-1").join(name)).unwrap()
}

/// New keys may appear, and diagnosis may come to expect another value.
#[track_caller]
fn assert_holds(opened: &Value, stored: &Value) {
    for (key, value) in stored.as_object().unwrap().iter().filter(|(key, _)| !["expected", "limit"].contains(&&key[..]))
    {
        assert_eq!(&opened[key], value, "{key}");
    }
}

#[test]
fn a_record_keeps_its_devices_measurements_and_requirements() {
    let scratch = Scratch::default();
    scratch.write("run/results.json", format_1("results.json"));
    let (stored, opened) = (scratch.results("run"), scratch.run("report run --json").exits(1).json());
    for list in ["devices", "measurements"] {
        let [opened, stored] = [&opened, &stored].map(|results| results[list].as_array().unwrap());
        itertools::zip_eq(opened, stored).for_each(|(opened, stored)| assert_holds(opened, stored));
    }
    ["topology", "acceptance"].into_iter().for_each(|key| assert_holds(&opened[key], &stored[key]));
}

#[test]
fn a_journal_keeps_the_last_word_on_each_measurement_and_resumes() {
    for name in ["every-suite.jsonl", "sweep.jsonl"] {
        let (scratch, journal) = (Scratch::default(), format_1(name));
        scratch.write("run/journal.jsonl", &journal);
        let opened = scratch.run("report run --json").exits(0).json();
        let entries: Vec<Value> = journal.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let stored = entries.iter().filter_map(|entry| entry["measured"].as_array()).flatten();
        let planned = entries.iter().find_map(|entry| entry["planned"].as_object()).unwrap();
        let count: usize = planned.values().map(|count| count.as_u64().unwrap() as usize).sum();
        assert_eq!(all_measurements(&opened).len(), count, "{name}");
        for measurement in all_measurements(&opened) {
            let identity = ["suite", "ranks", "bytes", "label", "collective", "gemm", "memory"];
            let last = stored.clone().rfind(|stored| identity.iter().all(|key| stored[key] == measurement[key]));
            assert_holds(measurement, last.unwrap());
        }
        scratch.cut_short("run", "cut");
        assert_eq!(all_measurements(&scratch.run("--resume cut --json").exits(0).json()).len(), count, "{name}");
    }
}

#[test]
fn a_group_stored_with_only_its_label_gains_its_tier() {
    let scratch = Scratch::default();
    scratch.write("old/journal.jsonl", format_1("every-suite.jsonl"));
    let from_journal = scratch.run("report old --json").json();
    let mut stored = from_journal.clone();
    for measurement in stored["measurements"].as_array_mut().unwrap() {
        measurement.as_object_mut().unwrap().remove("tier");
    }
    scratch.write("run/results.json", stored.to_string());
    let from_record = scratch.run("report run --json").json();
    scratch.cut_short("old", "cut");
    let resumed = scratch.run("--resume cut --json").json();

    for results in [from_journal, from_record, resumed] {
        let measurements = all_measurements(&results);
        assert!(measurements.iter().any(|measurement| measurement["suite"] == "tiers"));
        for measurement in measurements {
            if measurement["suite"] == "tiers" {
                assert!(measurement["label"].as_str().unwrap().starts_with(measurement["tier"].as_str().unwrap()));
            } else {
                assert_eq!(measurement["tier"], Value::Null, "{measurement}");
            }
        }
    }
}

#[test]
fn a_topology_keeps_every_key() {
    let scratch = Scratch::default();
    scratch.write("box.yaml", format_1("topology.yaml"));
    let parsed = |yaml: &str| serde_saphyr::from_str::<Value>(yaml).unwrap();
    assert_holds(&parsed(&scratch.run("topo box.yaml --yaml").exits(0).stdout), &parsed(&format_1("topology.yaml")));
}

#[test]
fn an_acceptance_file_keeps_every_requirement() {
    let scratch = Scratch::default();
    scratch.write("run/journal.jsonl", format_1("every-suite.jsonl"));
    scratch.write("floors.yaml", format_1("acceptance.yaml"));
    let results = scratch.run("report run --expect floors.yaml --json").exits(3).json();
    let with = |result: &str| {
        let checks = results["checklist"].as_array().unwrap().iter().filter(|check| check["result"] == result);
        checks.map(|check| check["requirement"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!((with("pass").len(), with("not-measured")), (11, vec!["uplink", "sweep.all_reduce"]));
}
