//! What the cards report of each interval of a burn-in, which the journal stores.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Checked, Difference, Mismatch, Omission};
use crate::record::telemetry::Time;
use crate::units::{Bytes, Rank};
use crate::work::{BurnPhase, DataType, Flow};

/// Some products of one type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Products {
    pub count: u64,
    pub operations: f64,
    /// With their checks.
    pub seconds: f64,
}

/// What one card has checked since it was last asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub products: BTreeMap<DataType, Products>,
    pub memory_checked: Bytes,
    /// Not since it was last asked: the memory that was free at the start, and how much of it has been checked once.
    pub memory_free: Bytes,
    pub memory_covered: Bytes,
    pub copied: Vec<(Flow, Bytes)>,
    pub all_reduces: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mismatches: Vec<Mismatch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omissions: Vec<Omission>,
}

impl Tally {
    pub fn add_products(&mut self, dtype: DataType, new: Products) {
        let all = self.products.entry(dtype).or_default();
        (all.count, all.operations, all.seconds) =
            (all.count + new.count, all.operations + new.operations, all.seconds + new.seconds);
    }

    pub fn add_copy(&mut self, flow: Flow, bytes: Bytes) {
        match self.copied.iter_mut().find(|(known, _)| *known == flow) {
            Some((_, all)) => all.0 += bytes.0,
            None => self.copied.push((flow, bytes)),
        }
    }

    /// Keeps the outcome of a check, if it found a difference.
    pub fn note(&mut self, checked: Checked, difference: Option<Difference>) {
        if let Some(difference) = difference {
            Mismatch::new(checked, difference).add_to(&mut self.mismatches);
        }
    }

    /// All that it has counted. What is known of the memory stays.
    pub fn take(&mut self) -> Self {
        let rest = Self { memory_free: self.memory_free, memory_covered: self.memory_covered, ..Self::default() };
        std::mem::replace(self, rest)
    }

    pub fn add(&mut self, later: Self) {
        later.products.into_iter().for_each(|(dtype, products)| self.add_products(dtype, products));
        later.copied.into_iter().for_each(|(flow, bytes)| self.add_copy(flow, bytes));
        later.mismatches.into_iter().for_each(|mismatch| mismatch.add_to(&mut self.mismatches));
        self.omissions.extend(later.omissions);
        self.memory_checked.0 += later.memory_checked.0;
        (self.memory_free, self.memory_covered) = (later.memory_free, later.memory_covered);
        self.all_reduces += later.all_reduces;
    }
}

/// About a second of a burn, as the journal has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    pub seconds: f64,
    pub end: Time,
    pub phase: BurnPhase,
    /// Throughput counts only under steady load.
    pub counts_throughput: bool,
    pub cards: BTreeMap<Rank, Tally>,
}
