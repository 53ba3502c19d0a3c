//! The units of a plan.

use itertools::Itertools;

use crate::record::{FlowRate, Measurement, Status, Suite};
use crate::units::{Bytes, Rank, rank_list};
use crate::work::Work;

/// What yields one measurement.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub label: Option<String>,
    pub work: Work,
}

impl Case {
    pub fn new(work: Work) -> Self {
        Self { label: None, work }
    }

    pub fn labelled(label: impl Into<String>, work: Work) -> Self {
        Self { label: Some(label.into()), work }
    }

    pub fn bytes(&self) -> Bytes {
        match &self.work {
            Work::Transfer(transfer) => transfer.bytes,
            Work::Collective(collective) => collective.bytes,
            Work::Gemm { spec, .. } => spec.memory_needed(),
            Work::Memory { spec, .. } => spec.traffic(),
        }
    }

    /// This case's measurement, still without a value.
    pub fn measurement(&self, suite: Suite, status: Status) -> Measurement {
        let mut measurement = Measurement::new(suite, self.work.ranks(), self.bytes(), status);
        measurement.label.clone_from(&self.label);
        match &self.work {
            Work::Transfer(transfer) if transfer.flows.len() > 1 => {
                measurement.flows = transfer.flows.iter().map(|&flow| FlowRate { flow, value: None }).collect();
            }
            Work::Transfer(_) => {}
            Work::Collective(collective) => measurement.collective = Some(collective.spec),
            Work::Gemm { spec, .. } => measurement.gemm = Some(Box::new(spec.clone())),
            Work::Memory { spec, .. } => measurement.memory = Some(Box::new(spec.clone())),
        }
        measurement
    }
}

/// Cases that share one set-up: buffers, handles or a communicator.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub suite: Suite,
    pub cases: Vec<Case>,
    /// Those of all its cases, of which a sweep has thousands.
    ranks: Vec<Rank>,
}

impl Step {
    pub fn new(suite: Suite, cases: Vec<Case>) -> Self {
        Self { suite, ranks: cases.iter().flat_map(|case| case.work.ranks()).unique().collect(), cases }
    }

    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    /// How many cases take turns sample by sample, so that drift and noise fall on them alike. Sizes of a collective
    /// run one after another instead, each under its own deadline.
    pub fn interleaved_cases(&self) -> usize {
        if matches!(self.suite, Suite::Tiers | Suite::Sweep) { 1 } else { self.cases.len() }
    }

    /// Names the part of the step that begins with `case`: `pairs on ranks 0, 1 at 256 MiB`.
    pub fn name_from(&self, case: &Case) -> String {
        let ranks = self.ranks();
        let label = case.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
        let what = match &case.work {
            Work::Gemm { spec, .. } => format!(", {spec}"),
            Work::Memory { spec, .. } => format!(", {spec}"),
            _ => format!(" at {}", case.bytes()),
        };
        format!("{}{label} on rank{} {}{what}", self.suite, if ranks.len() > 1 { "s" } else { "" }, rank_list(ranks))
    }
}

/// Steps on disjoint hosts, which run at the same time.
pub type Round = Vec<Step>;
