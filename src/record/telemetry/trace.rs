//! One part's readings over time: exact totals, and a bounded number of points to draw.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Condition, LoadTotals, Sample, Sensor, Time};
use crate::topology::{BusId, PcieLink};

pub(super) const MAX_POINTS: usize = 256;

/// One part over time. The totals are exact; `points` is thinned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    pub host: String,
    pub bus_id: BusId,
    pub first: Sample,
    pub latest: Sample,
    pub until: Time,
    /// The time under load of any kind.
    pub busy_seconds: f64,
    /// The part of the busy time in which the clock counts, which leaves out a run's transfers. If absent, all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_seconds: Option<f64>,
    /// The clock's integral over that time, in MHz·s.
    pub busy_cycles: f64,
    pub new_errors: BTreeMap<Sensor, u64>,
    /// Of the power and the temperatures.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub highest: BTreeMap<Sensor, u64>,
    /// The power's integral in joules, and the time in which it was read.
    #[serde(default)]
    pub energy: f64,
    #[serde(default)]
    pub power_seconds: f64,
    pub episodes: BTreeMap<Condition, Episodes>,
    pub points: Vec<Point>,
}

/// All the times that a part was in one condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Episodes {
    pub count: u32,
    pub seconds: f64,
    pub first_time: Time,
    pub first: Sample,
}

impl Episodes {
    /// Empty totals, for a condition that was first seen in this sample.
    pub fn starting(time: Time, sample: &Sample) -> Self {
        Self { count: 0, seconds: 0.0, first_time: time, first: sample.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub time: Time,
    pub link: PcieLink,
    pub clock: Option<u64>,
    pub power: Option<u64>,
    pub temperature: Option<u64>,
    /// Whether the part was in a condition that a sound machine is never in.
    pub alarming: bool,
}

impl Trace {
    pub fn mean_busy_clock(&self) -> Option<f64> {
        (self.busy_cycles > 0.0).then(|| self.busy_cycles / self.clock_seconds())
    }

    pub fn mean_power(&self) -> Option<f64> {
        (self.power_seconds > 0.0).then(|| self.energy / self.power_seconds)
    }

    /// Release 0.1.0 kept no peaks, so its points stand in for them.
    pub fn highest_temperature(&self) -> Option<u64> {
        let of_points = || self.points.iter().filter_map(|point| point.temperature).max();
        self.highest.get(&Sensor::Temperature).copied().or_else(of_points)
    }

    /// The time in which heat or the power supply held the card back. Its own power cap does not count.
    pub fn throttled_seconds(&self) -> f64 {
        let episodes = [Condition::TooHot, Condition::Braked].map(|condition| self.episodes.get(&condition));
        episodes.into_iter().flatten().fold(0.0, |sum, episodes| sum + episodes.seconds)
    }

    /// Of all its counters together. `None` if it has none.
    pub fn all_new_errors(&self) -> Option<u64> {
        let has_counters =
            [&self.first, &self.latest].iter().any(|sample| sample.values.keys().any(|sensor| sensor.counts_errors()));
        has_counters.then(|| self.new_errors.values().copied().fold(0, u64::saturating_add))
    }

    pub(super) fn raise(&mut self, sensor: Sensor, value: u64) {
        let highest = self.highest.entry(sensor).or_default();
        *highest = value.max(*highest);
    }

    /// The time over which the mean clock is taken.
    pub fn clock_seconds(&self) -> f64 {
        self.clock_seconds.unwrap_or(self.busy_seconds)
    }

    pub(super) fn add_load(&mut self, totals: &LoadTotals) {
        self.clock_seconds = Some(self.clock_seconds() + totals.clock_seconds);
        self.busy_seconds += totals.seconds;
        self.busy_cycles += totals.cycles;
        if let Some(new) = &totals.slow_link {
            let none_yet = || Episodes::starting(new.first_time, &new.first);
            let episodes = self.episodes.entry(Condition::SlowLink).or_insert_with(none_yet);
            episodes.count = episodes.count.saturating_add(new.count);
            episodes.seconds += new.seconds;
        }
    }

    /// Credits the time up to `until` to the latest sample.
    pub(super) fn advance(&mut self, since: Time, until: Time) {
        let seconds = (until - self.until.max(since)).max(0.0);
        self.until = self.until.max(until);
        if self.latest.is_busy() {
            let clock = self.latest.get(Sensor::Clock);
            let clock_seconds = if clock.is_some() { seconds } else { 0.0 };
            let cycles = seconds * clock.unwrap_or(0) as f64;
            self.add_load(&LoadTotals { bus_id: self.bus_id, seconds, clock_seconds, cycles, slow_link: None });
        }
        if let Some(watts) = self.latest.get(Sensor::Power) {
            (self.energy, self.power_seconds) = (self.energy + seconds * watts as f64, self.power_seconds + seconds);
        }
        for condition in &self.latest.conditions {
            self.episodes.entry(*condition).and_modify(|episodes| episodes.seconds += seconds);
        }
    }

    pub(super) fn enter(&mut self, Change { time, sample, .. }: &Change) {
        for (sensor, count) in sample.new_errors(&self.latest) {
            let total = self.new_errors.entry(sensor).or_default();
            *total = total.saturating_add(count);
        }
        for condition in sample.conditions.iter().filter(|condition| !self.latest.conditions.contains(condition)) {
            self.episodes.entry(*condition).or_insert_with(|| Episodes::starting(*time, sample)).count += 1;
        }
        sample
            .values
            .iter()
            .filter(|(sensor, _)| sensor.has_a_peak())
            .for_each(|(sensor, value)| self.raise(*sensor, *value));
        self.latest = sample.clone();
        if self.points.len() >= MAX_POINTS {
            self.thin();
        }
        let gone = sample.conditions.contains(&Condition::OffTheBus);
        let [clock, power, temperature] =
            [Sensor::Clock, Sensor::Power, Sensor::Temperature].map(|sensor| sample.get(sensor).filter(|_| !gone));
        let link = if gone { PcieLink::default() } else { sample.link };
        let alarming = sample.conditions.iter().any(|condition| condition.is_alarming());
        self.points.push(Point { time: *time, link, clock, power, temperature, alarming });
    }

    /// Keeps, of each equal stretch of time, the first point that is alarming and the last of all.
    fn thin(&mut self) {
        const STRETCHES: f64 = (MAX_POINTS / 4) as f64;
        self.points.sort_by(|a, b| a.time.total_cmp(&b.time));
        let (start, end) = (self.points[0].time, self.points[self.points.len() - 1].time);
        // A power of two, so that the stretches of one thinning are whole parts of the next one's.
        let length = ((end - start) / STRETCHES).log2().ceil().exp2();
        let stretch = |point: &Point| ((point.time - start) / length) as usize;
        let kept = self.points[1..].chunk_by(|a, b| stretch(a) == stretch(b));
        let kept = kept.flat_map(|points| points.iter().find(|point| point.alarming).into_iter().chain(points.last()));
        self.points = self.points[..1].iter().chain(kept).dedup().copied().collect();
    }
}
