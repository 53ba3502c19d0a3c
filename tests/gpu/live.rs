//! The commands that read the live machine, held against the cards that the GPU runtime reports.

use std::path::Path;

use serde_json::Value;

use crate::job::{Job, Ranks};
use crate::machine::GPUS;

/// A card that the runtime has and sysfs lacks, as in some sandboxes.
fn hidden_card() -> Option<&'static String> {
    GPUS.bus_ids.iter().find(|bus_id| !Path::new("/sys/bus/pci/devices").join(bus_id).exists())
}

/// A card's entry in a list.
fn entry_of<'a>(list: &'a Value, bus_id: &str) -> Option<&'a Value> {
    list.as_array().unwrap().iter().find(|entry| entry["bus_id"] == bus_id)
}

#[test]
#[ignore = "needs a GPU"]
fn topo_and_doctor_find_the_cards() {
    let topo = Job::start("topo", Ranks::OneProcess, "topo --json --out topology.yaml").exits(&[0]).json("stdout.log");
    let doctor = Job::start("doctor", Ranks::OneProcess, "doctor --json").exits(&[0, 1]).json("stdout.log");
    if let Some(bus_id) = hidden_card() {
        skip!("both ran, but sysfs does not list the card {bus_id}");
    }
    for bus_id in &GPUS.bus_ids {
        assert!(entry_of(&topo["gpus"], bus_id).is_some(), "topo does not list {bus_id}");
        assert!(entry_of(&doctor["devices"], bus_id).is_some(), "doctor does not list {bus_id}");
    }
    let checks = doctor["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| check["status"] != "unknown"), "doctor could make no check");
}

#[test]
#[ignore = "needs a GPU"]
fn monitor_reads_the_sensors() {
    if let Some(bus_id) = hidden_card() {
        skip!("sysfs does not list the card {bus_id}");
    }
    let job = Job::start("monitor", Ranks::OneProcess, "monitor --interval 0.2 --duration 1 --out watch");
    let log = job.exits(&[0, 1]).json("watch/monitor.json");
    for bus_id in &GPUS.bus_ids {
        let card = entry_of(&log["telemetry"]["parts"], bus_id).expect("monitor watches every card");
        let values = &card["latest"]["values"];
        assert!(values["clock"].is_u64() && values["temperature"].as_u64() > Some(0), "sensors are missing: {card}");
    }
}
