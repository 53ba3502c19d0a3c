//! One reading of a part: its sensors, its link and the conditions that it is in.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::topology::PcieLink;

/// A card that is this busy has no reason to save power.
pub const BUSY_PERCENT: u8 = 50;
/// An idle card whose busy sensor is stuck keeps its clock up and is reported to draw 90 W, where caps start at 150 W.
const MIN_LOADED_SHARE_OF_POWER_CAP: f64 = 0.75;

/// Whether a card draws so much of its power cap that it must be working. Both are in one unit.
pub fn power_shows_load(power: Option<u64>, cap: Option<u64>) -> bool {
    let (Some(power), Some(cap @ 1..)) = (power, cap) else { return false };
    power as f64 >= MIN_LOADED_SHARE_OF_POWER_CAP * cap as f64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Sensor {
    Busy,
    Clock,
    MemoryClock,
    Power,
    PowerCap,
    /// The highest of the card's.
    Temperature,
    MemoryTemperature,
    PcieCorrectable,
    PcieUncorrectable,
    EccCorrectable,
    EccUncorrectable,
}

impl Sensor {
    pub const fn unit(self) -> &'static str {
        match self {
            Self::Busy => "%",
            Self::Clock | Self::MemoryClock => "MHz",
            Self::Power | Self::PowerCap => "W",
            Self::Temperature | Self::MemoryTemperature => "°C",
            Self::PcieCorrectable | Self::PcieUncorrectable | Self::EccCorrectable | Self::EccUncorrectable => "errors",
        }
    }

    pub const fn has_a_peak(self) -> bool {
        matches!(self, Self::Power | Self::Temperature | Self::MemoryTemperature)
    }

    pub fn counts_errors(self) -> bool {
        self >= Self::PcieCorrectable
    }
}

/// A state that a part should not be in, or that explains its speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Condition {
    OffTheBus,
    /// Fewer lanes than the link can have, where power saving is no excuse.
    NarrowLink,
    /// A lower speed on a switch or a busy card, which may be narrow too. It is a fault if it lasts.
    SlowLink,
    TooHot,
    /// The power supply or the board has asked the card to slow down.
    Braked,
    AtPowerCap,
    /// In runtime suspend, so that its sensors and its link are not read.
    Asleep,
}

impl Condition {
    /// Whether a sound machine is never in this condition.
    pub fn is_alarming(self) -> bool {
        !matches!(self, Self::AtPowerCap | Self::Asleep)
    }
}

/// The state of a GPU or a switch, and of the link above it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sample {
    pub link: PcieLink,
    /// Each in its sensor's unit.
    pub values: BTreeMap<Sensor, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The busy sensor is no evidence of load: it may be stuck, or a run says itself when its cards work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_busy: bool,
}

impl Sample {
    pub fn get(&self, sensor: Sensor) -> Option<u64> {
        self.values.get(&sensor).copied()
    }

    /// Whether the busy sensor shows the card under load.
    pub fn is_busy(&self) -> bool {
        !self.ignore_busy && self.get(Sensor::Busy) >= Some(BUSY_PERCENT.into())
    }

    /// Whether the part was lost or asleep, and so gave no readings.
    pub fn is_unreachable(&self) -> bool {
        self.conditions.iter().any(|condition| matches!(condition, Condition::OffTheBus | Condition::Asleep))
    }

    /// By how much each error counter has risen. One that fell was reset.
    pub fn new_errors(&self, before: &Self) -> impl Iterator<Item = (Sensor, u64)> {
        let counters = self.values.iter().filter(|(sensor, _)| sensor.counts_errors());
        counters.filter_map(|(&sensor, now)| Some((sensor, now.checked_sub(before.get(sensor)?).filter(|n| *n > 0)?)))
    }
}
