//! Reading the measurements that devices took on their own.

use std::collections::BTreeMap;

use super::{Measurement, Record, Status};
use crate::catalog::{Clues, Rating};
use crate::units::Rank;
use crate::work::GemmSpec;

/// One product, measured in one way.
#[derive(Clone, Debug)]
pub struct GemmResults<'a> {
    pub spec: &'a GemmSpec,
    /// Tells apart imported variants, such as PyTorch with and without tuning.
    pub label: Option<&'a str>,
    pub alone: BTreeMap<Rank, &'a Measurement>,
    /// All the cards of a host at once; of several hosts, the slowest that has a figure.
    pub together: Option<&'a Measurement>,
}

impl GemmResults<'_> {
    pub fn name(&self) -> String {
        self.label.map_or(self.spec.to_string(), |label| format!("{}, {label}", self.spec))
    }

    /// The rate of all ranks at once over the sum of their rates alone.
    pub fn together_share(&self) -> Option<f64> {
        let together = self.together?;
        let alone: Option<f64> = together.ranks.iter().map(|rank| self.alone.get(rank)?.rate()).sum();
        Some(together.rate()? / alone?)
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
        self.catalog.identify(Clues {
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
            let label = measurement.label.as_deref().filter(|label| *label != Measurement::TOGETHER);
            let key = (spec.dtype, spec.shape, spec.output, spec.epilogue, spec.layout, label);
            let results =
                products.entry(key).or_insert(GemmResults { spec, label, alone: BTreeMap::new(), together: None });
            if let [rank] = measurement.ranks[..] {
                let best = results.alone.entry(rank).or_insert(measurement);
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
