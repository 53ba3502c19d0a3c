//! Reading the measurements that devices took on their own.

use std::collections::BTreeMap;

use super::{Measurement, Record, Status};
use crate::catalog::{DeviceTraits, Rating};
use crate::stats::median;
use crate::units::Rank;
use crate::work::GemmSpec;

/// One product, measured in one way.
#[derive(Clone, Debug)]
pub struct GemmResults<'a> {
    pub spec: &'a GemmSpec,
    /// Tells apart imported variants, such as PyTorch with and without tuning.
    pub label: Option<&'a str>,
    /// Each card's main figure. Those of one product were all taken in the same way.
    pub cards: BTreeMap<Rank, &'a Measurement>,
    /// Where those were taken with all cards busy: the sample of cards and the suspects, each timed alone.
    pub alone: BTreeMap<Rank, &'a Measurement>,
    /// All the cards of a host at once; of several hosts, the slowest that has a figure.
    pub together: Option<&'a Measurement>,
}

impl GemmResults<'_> {
    pub fn name(&self) -> String {
        self.label.map_or(self.spec.to_string(), |label| format!("{}, {label}", self.spec))
    }

    /// A card's rate with all cards busy over its rate alone, if it has both.
    pub fn together_share_of(&self, rank: Rank) -> Option<f64> {
        Some(self.cards.get(&rank)?.rate()? / self.alone.get(&rank)?.rate()?)
    }

    /// The share of its speed alone that a card keeps when all are busy.
    pub fn together_share(&self) -> Option<f64> {
        if !self.alone.is_empty() {
            // The higher of two, since one of them may be there as a suspect.
            let shares: Vec<f64> = self.alone.keys().filter_map(|rank| self.together_share_of(*rank)).collect();
            return if shares.len() == 2 { Some(shares[0].max(shares[1])) } else { median(shares) };
        }
        let together = self.together?;
        let alone = |rank| self.cards.get(rank).filter(|card| !card.all_busy)?.rate();
        Some(together.rate()? / together.ranks.iter().map(alone).sum::<Option<f64>>()?)
    }

    /// The best that a card has shown, on the scale of the main figures: its own, or its best pass alone less what
    /// the cards lose when all are busy.
    pub fn best_of(&self, rank: Rank) -> Option<f64> {
        let own = self.cards.get(&rank)?.best_rate()?;
        let shares =
            self.alone.keys().filter(|other| **other != rank).filter_map(|other| self.together_share_of(*other));
        let alone = self.alone.get(&rank).and_then(|alone| alone.best_rate()).unwrap_or(0.0);
        Some(own.max(alone * median(shares).unwrap_or(0.0)))
    }
}

impl Measurement {
    /// In the method of a GEMM whose budget ended before every solution was tried.
    pub const SEARCH_CUT_OFF: &str = "search cut off";

    pub fn search_was_cut_off(&self) -> bool {
        self.method.as_ref().is_some_and(|method| method.contains(Self::SEARCH_CUT_OFF))
    }

    /// Its value, if that can be divided by.
    pub fn rate(&self) -> Option<f64> {
        self.value.filter(|value| self.status == Status::Ok && value.is_normal() && *value > 0.0)
    }

    /// The highest rate of its passes.
    pub fn best_rate(&self) -> Option<f64> {
        self.rate().and(self.best())
    }

    pub fn rate_per_rank(&self) -> Option<f64> {
        Some(self.rate()? / self.ranks.len().max(1) as f64)
    }

    pub fn share_of_expected(&self) -> Option<f64> {
        Some(self.rate()? / self.expected.filter(|expected| *expected > 0.0)?)
    }
}

impl Record {
    /// The catalogue's entry for a rank's device.
    pub fn rating(&self, rank: Rank) -> Option<&Rating> {
        let details = &self.devices.get(rank)?.details;
        self.catalog.identify(DeviceTraits {
            model: details.model.as_deref(),
            architecture: details.architecture.as_deref(),
            multiprocessors: details.multiprocessors,
            memory: details.memory,
        })
    }

    /// A suite's GEMMs by product. Where a rank has several results for one, the best stands.
    pub fn gemms(&self, suite: super::Suite) -> Vec<GemmResults<'_>> {
        let rate = |together: &Measurement| together.rate_per_rank().unwrap_or(f64::INFINITY);
        let mut products = BTreeMap::new();
        for measurement in self.suite(suite) {
            let Some(spec) = measurement.gemm.as_deref() else { continue };
            let label = measurement.label.as_deref();
            let is_alone = label == Some(Measurement::ALONE);
            let label = label.filter(|label| !is_alone && *label != Measurement::TOGETHER);
            let key = (spec.dtype, spec.shape, spec.output, spec.epilogue, spec.layout, label);
            let empty = GemmResults { spec, label, cards: BTreeMap::new(), alone: BTreeMap::new(), together: None };
            let results = products.entry(key).or_insert(empty);
            if let [rank] = measurement.ranks[..] {
                let best =
                    if is_alone { &mut results.alone } else { &mut results.cards }.entry(rank).or_insert(measurement);
                if measurement.rate() > best.rate() {
                    *best = measurement;
                }
            } else if results.together.is_none_or(|other| rate(measurement) < rate(other)) {
                results.together = Some(measurement);
            }
        }
        products.into_values().collect()
    }
}
