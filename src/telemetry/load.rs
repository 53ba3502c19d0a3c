//! Which cards a run is loading, and the totals of the readings that were taken under load.
//!
//! Load starts and stops many times a second, so it is journalled as totals and not as changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::record::telemetry::{Episodes, LoadTotals, Sample, Sensor, Time};
use crate::topology::BusId;

/// The kind of work that a card is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Load {
    /// Kernels, which raise the clock.
    Compute,
    /// Copies or collectives, which raise the link's speed but may leave the clock low.
    Transfer,
}

impl Load {
    /// The load that a reading was taken under, given the loads just before and just after it.
    pub(super) fn during(before: Option<Self>, after: Option<Self>) -> Option<Self> {
        match (before?, after?) {
            (Self::Compute, Self::Compute) => Some(Self::Compute),
            _ => Some(Self::Transfer),
        }
    }
}

/// The cards that are working now, shared between the runner and the sampler's thread. The lock is never held while a
/// sensor is read.
#[derive(Clone, Default)]
pub(super) struct CurrentLoads(Arc<Mutex<Vec<(BusId, Load)>>>);

impl CurrentLoads {
    pub fn set(&self, loads: Vec<(BusId, Load)>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = loads;
    }

    pub fn of(&self, card: BusId) -> Option<Load> {
        let loads = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loads.iter().find(|(bus_id, _)| *bus_id == card).map(|(_, load)| *load)
    }
}

/// One reading of a card under load.
pub(super) struct LoadedReading<'a> {
    pub bus_id: BusId,
    pub load: Load,
    pub time: Time,
    /// The time that the reading stands for.
    pub seconds: f64,
    pub sample: &'a Sample,
    pub link_is_slow: bool,
}

/// Sums the readings under load for each card.
#[derive(Default)]
pub(super) struct LoadCounter {
    totals: BTreeMap<BusId, LoadTotals>,
    /// The cards whose link was slow at their latest reading under load.
    slow: BTreeSet<BusId>,
}

impl LoadCounter {
    pub fn add(&mut self, LoadedReading { bus_id, load, time, seconds, sample, link_is_slow }: LoadedReading<'_>) {
        let totals = self.totals.entry(bus_id).or_insert_with(|| LoadTotals { bus_id, ..LoadTotals::default() });
        totals.seconds += seconds;
        if let (Load::Compute, Some(clock)) = (load, sample.get(Sensor::Clock)) {
            totals.clock_seconds += seconds;
            totals.cycles += seconds * clock as f64;
        }
        if link_is_slow {
            let episodes = totals.slow_link.get_or_insert_with(|| Episodes::starting(time, sample));
            episodes.seconds += seconds;
            if self.slow.insert(bus_id) {
                episodes.count += 1;
            }
        } else {
            self.slow.remove(&bus_id);
        }
    }

    /// The totals since the last call.
    pub fn take(&mut self) -> Vec<LoadTotals> {
        std::mem::take(&mut self.totals).into_values().collect()
    }
}
