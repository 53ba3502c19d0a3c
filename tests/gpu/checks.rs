//! What the tests ask of a run's record.

use serde_json::{Value, json};

use crate::job::Job;
use crate::support::{all_measurements, measurements};

/// The record of a job that ran to its end without an incident, an error or wrong data.
///
/// The verdict may be `fail`, and what the machine lacks, such as FP8 or peer access, may be unsupported.
#[track_caller]
pub fn sound_results(job: Job) -> Value {
    let results = job.exits(&[0, 1]).json("run/results.json");
    assert!(results["incidents"] == json!([]), "incidents: {}", results["incidents"]);
    assert!(results["missing"] == json!([]), "missing: {}", results["missing"]);
    for entry in all_measurements(&results) {
        assert!(is_measured(entry) || entry["status"] == "unsupported", "{}", describe(entry));
    }
    results
}

/// Each of these space-separated suites has a figure.
#[track_caller]
pub fn assert_some_measured(results: &Value, suites: &str) {
    for suite in suites.split(' ') {
        assert!(measurements(results, suite).into_iter().any(is_measured), "nothing measured in {suite}");
    }
}

/// Each of these space-separated suites has figures, and nothing unsupported.
#[track_caller]
pub fn assert_all_measured(results: &Value, suites: &str) {
    assert_some_measured(results, suites);
    for entry in suites.split(' ').flat_map(|suite| measurements(results, suite)) {
        assert!(is_measured(entry), "{}", describe(entry));
    }
}

/// Looks at the time, because the bus bandwidth of a single rank is 0.
fn is_measured(entry: &Value) -> bool {
    entry["status"] == "ok" && entry["value"].is_number() && entry["time_us"].as_f64() > Some(0.0)
}

fn describe(entry: &Value) -> String {
    format!("{} on ranks {} is {}: {}\n{entry}", entry["suite"], entry["ranks"], entry["status"], entry["error"])
}
