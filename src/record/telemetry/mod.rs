//! What the sensors said over time, in a space that does not grow with the time.

mod sample;
mod trace;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use sample::{BUSY_PERCENT, Condition, Sample, Sensor, power_shows_load};
pub use trace::{Episodes, Point, Trace};

use crate::topology::{BusId, KernelEvents};

/// Seconds since 1970.
pub type Time = f64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub time: Time,
    pub bus_id: BusId,
    #[serde(flatten)]
    pub sample: Sample,
}

/// The sums of a card's readings while a run had it under load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoadTotals {
    pub bus_id: BusId,
    pub seconds: f64,
    /// The part of `seconds` in which it computed and its clock was read.
    pub clock_seconds: f64,
    /// The clock's integral over `clock_seconds`, in MHz·s.
    pub cycles: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_link: Option<Episodes>,
}

/// A reading above all earlier ones of its sensor, which may be too close to the last to count as a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peak {
    pub bus_id: BusId,
    pub sensor: Sensor,
    pub value: u64,
}

/// What changed on one host since its last batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    pub host: String,
    /// When watching began. Nothing is known of the time between two watches, as when a run is resumed.
    pub since: Time,
    pub until: Time,
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peaks: Vec<Peak>,
    /// Since the last batch that had any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<LoadTotals>,
    /// The tail of the kernel's log, where something went wrong and it could be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_log: Vec<String>,
    /// What the kernel has logged of GPUs and links since the last batch. Null where its log cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_events: Option<KernelEvents>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Telemetry {
    pub parts: Vec<Trace>,
    /// By host, from its latest anomaly.
    pub kernel_logs: BTreeMap<String, Vec<String>>,
    /// By host, for those whose kernel log could be read: what it says of GPUs and links.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kernel_events: BTreeMap<String, KernelEvents>,
    /// The most watts that all the cards drew at one time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_total_power: Option<u64>,
}

impl Batch {
    pub fn has_news(&self) -> bool {
        !self.changes.is_empty()
            || !self.peaks.is_empty()
            || self.kernel_events.as_ref().is_some_and(|events| !events.is_empty())
    }
}

impl Telemetry {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.kernel_events.is_empty()
    }

    pub fn start(&self) -> Option<Time> {
        self.parts.iter().filter_map(|trace| trace.points.first()).map(|point| point.time).reduce(f64::min)
    }

    pub fn absorb(&mut self, batch: &Batch) {
        for change in &batch.changes {
            let is_it = |trace: &Trace| trace.bus_id == change.bus_id && trace.host == batch.host;
            let index = self.parts.iter().position(is_it).unwrap_or_else(|| {
                let (host, first) = (batch.host.clone(), change.sample.clone());
                self.parts.push(Trace { host, bus_id: change.bus_id, first, ..Trace::default() });
                self.parts.len() - 1
            });
            self.parts[index].advance(batch.since, change.time);
            self.parts[index].enter(change);
        }
        for trace in self.parts.iter_mut().filter(|trace| trace.host == batch.host) {
            trace.advance(batch.since, batch.until);
            if let Some(totals) = batch.loads.iter().find(|totals| totals.bus_id == trace.bus_id) {
                trace.add_load(totals);
            }
            let bus_id = trace.bus_id;
            batch
                .peaks
                .iter()
                .filter(|peak| peak.bus_id == bus_id)
                .for_each(|peak| trace.raise(peak.sensor, peak.value));
        }
        let total_power =
            self.parts.iter().filter_map(|trace| trace.latest.get(Sensor::Power)).reduce(u64::saturating_add);
        self.highest_total_power = self.highest_total_power.max(total_power);
        if let Some(new) = &batch.kernel_events {
            let events = self.kernel_events.entry(batch.host.clone()).or_default();
            new.0.iter().for_each(|event| events.add(event.clone()));
        }
        if !batch.kernel_log.is_empty() {
            self.kernel_logs.insert(batch.host.clone(), batch.kernel_log.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::trace::MAX_POINTS;
    use super::*;

    fn batch(since: Time, time: Time, errors: u64, conditions: &[Condition]) -> Batch {
        let values = BTreeMap::from([(Sensor::PcieCorrectable, errors), (Sensor::Busy, 100), (Sensor::Clock, 2000)]);
        let sample = Sample { values, conditions: conditions.to_vec(), ..Sample::default() };
        let changes = vec![Change { time, bus_id: BusId::default(), sample }];
        Batch { since, until: time + 1.0, changes, ..Batch::default() }
    }

    #[test]
    fn a_day_of_changes_stays_small_and_keeps_a_one_second_fault() {
        let mut telemetry = Telemetry::default();
        for second in 0..86_400 {
            let conditions: &[_] = if second == 4321 { &[Condition::NarrowLink] } else { &[] };
            telemetry.absorb(&batch(0.0, second as f64, second, conditions));
        }
        let trace = &telemetry.parts[0];
        assert!(trace.points.len() <= MAX_POINTS);
        assert!(trace.points.iter().any(|point| point.alarming && point.time == 4321.0));
        assert!(trace.points.windows(2).all(|pair| pair[1].time - pair[0].time < 86_400.0 / 20.0));
        assert_eq!(trace.episodes[&Condition::NarrowLink].seconds, 1.0);
        assert_eq!((trace.new_errors[&Sensor::PcieCorrectable], trace.mean_busy_clock()), (86_399, Some(2000.0)));
    }

    #[test]
    fn a_reboot_adds_neither_time_nor_errors() {
        let mut telemetry = Telemetry::default();
        telemetry.absorb(&batch(0.0, 0.0, 50, &[Condition::TooHot]));
        telemetry.absorb(&batch(900.0, 900.0, 0, &[]));
        let trace = &telemetry.parts[0];
        assert_eq!((trace.episodes[&Condition::TooHot].seconds, trace.new_errors.len()), (1.0, 0));
    }

    #[test]
    fn stored_journals_and_records_without_load_totals_go_by_the_busy_sensor() {
        let change = r#"{"time":0,"bus_id":"0000:03:00.0","link":"gen5 x16","values":{"busy":100,"clock":1800}}"#;
        let batch = format!(r#"{{"host":"a","since":0,"until":4,"changes":[{change}]}}"#);
        let mut telemetry = Telemetry::default();
        telemetry.absorb(&serde_json::from_str(&batch).unwrap());
        let mut stored = serde_json::to_value(&telemetry.parts[0]).unwrap();
        stored.as_object_mut().unwrap().remove("clock_seconds");
        for trace in [&telemetry.parts[0], &serde_json::from_value(stored).unwrap()] {
            assert_eq!((trace.busy_seconds, trace.clock_seconds(), trace.mean_busy_clock()), (4.0, 4.0, Some(1800.0)));
        }
    }
}
