//! The units of a plan.

use itertools::Itertools;

use crate::record::{FlowRate, Measurement, MeasurementId, Reach, Status, StepId, Suite};
use crate::topology::{Graph, Group, Tier};
use crate::units::{Bytes, Rank, named_ranks, rank_list};
use crate::work::{Collective, Work};

/// What yields one measurement, or one and another for each of its cards.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub label: Option<String>,
    /// For a collective on a group of the topology, the tier of that group.
    pub tier: Option<Tier>,
    pub work: Work,
    /// For a GEMM on many cards at once: each card's own figure is a measurement too.
    pub with_each_card: bool,
}

impl Case {
    pub fn new(work: Work) -> Self {
        Self { label: None, tier: None, work, with_each_card: false }
    }

    pub fn labelled(label: impl Into<String>, work: Work) -> Self {
        Self { label: Some(label.into()), ..Self::new(work) }
    }

    pub fn on_group(group: &Group, work: Work) -> Self {
        Self { tier: Some(group.tier), ..Self::labelled(&group.name, work) }
    }

    /// The case that times a suspect's GEMM again, with the other cards idle.
    pub fn gemm_alone(suspect: &Measurement) -> Option<Self> {
        let work = Work::Gemm { ranks: suspect.ranks.clone(), spec: suspect.gemm.as_deref()?.clone() };
        let label = if suspect.all_busy { Some(Measurement::ALONE.to_owned()) } else { suspect.label.clone() };
        Some(Self { label, ..Self::new(work) })
    }

    /// For a GEMM on many cards at once, each card's part in it. Otherwise none.
    pub fn parts(&self) -> Vec<(Rank, Self)> {
        match &self.work {
            Work::Gemm { ranks, spec } if ranks.len() > 1 => ranks
                .iter()
                .map(|&rank| (rank, Self::new(Work::Gemm { ranks: vec![rank], spec: spec.clone() })))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// What can be measured of it without these ranks, if anything. A pair is nothing without either of its ranks.
    fn without(&self, suite: Suite, gone: &[Rank]) -> Option<Self> {
        let (mut dropped, kept): (Vec<Rank>, Vec<Rank>) =
            self.work.ranks().into_iter().partition(|rank| gone.contains(rank));
        if dropped.is_empty() {
            return Some(self.clone());
        }
        if kept.is_empty() || suite.is_matrix() {
            return None;
        }
        dropped.sort_unstable();
        let work = match &self.work {
            // The one card that is left is alone.
            Work::Gemm { spec, .. } if kept.len() == 1 && self.with_each_card => {
                return Some(Self::new(Work::Gemm { ranks: kept, spec: spec.clone() }));
            }
            Work::Gemm { spec, .. } if kept.len() > 1 => {
                return Some(Self { work: Work::Gemm { ranks: kept, spec: spec.clone() }, ..self.clone() });
            }
            &Work::Collective(Collective { spec, bytes, graph_launches, .. }) if kept.len() > spec.root.max(1) => {
                Work::Collective(Collective { graph_launches, ..Collective::new(spec, kept, bytes) })
            }
            Work::Burn(burn) => Work::Burn(burn.without(gone)),
            Work::Transfer(transfer) => {
                let mut rest = transfer.clone();
                rest.flows.retain(|flow| flow.ranks().iter().all(|rank| kept.contains(rank)));
                Some(rest).filter(|rest| rest.flows.len() > 1).map(Work::Transfer)?
            }
            _ => return None,
        };
        let label = self.label.as_ref().map(|label| format!("{label} without rank {}", rank_list(&dropped)));
        Some(Self { label, work, ..self.clone() }).filter(|case| case.bytes().0 > 0)
    }

    /// All the measurements that it yields, still without values.
    pub fn measurements(&self, suite: Suite, status: Status) -> Vec<Measurement> {
        let mut measurements = vec![self.measurement(suite, status)];
        if self.with_each_card {
            for (_, part) in self.parts() {
                measurements.push(Measurement { all_busy: true, ..part.measurement(suite, status) });
            }
        }
        measurements
    }

    pub fn bytes(&self) -> Bytes {
        match &self.work {
            Work::Transfer(transfer) => transfer.bytes,
            Work::Collective(collective) => collective.bytes,
            Work::Gemm { spec, .. } => spec.memory_needed(),
            Work::Memory { spec, .. } => spec.traffic(),
            Work::Burn(burn) => burn.message,
        }
    }

    /// This case's measurement, still without a value.
    pub fn measurement(&self, suite: Suite, status: Status) -> Measurement {
        let mut measurement = Measurement::new(suite, self.work.ranks(), self.bytes(), status);
        measurement.label.clone_from(&self.label);
        measurement.tier = self.tier;
        match &self.work {
            Work::Transfer(transfer) if transfer.flows.len() > 1 => {
                measurement.flows = transfer.flows.iter().map(|&flow| FlowRate { flow, value: None }).collect();
            }
            Work::Transfer(_) | Work::Burn(_) => {}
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

    /// The step with only these cases, if there are any.
    pub fn with_cases(&self, cases: Vec<Case>) -> Option<Self> {
        (!cases.is_empty()).then(|| Self::new(self.suite, cases))
    }

    /// The step with only the cases of which some measurement is wanted, if there are any.
    pub fn only(&self, is_wanted: impl Fn(&MeasurementId) -> bool) -> Option<Self> {
        let wanted =
            |case: &&Case| case.measurements(self.suite, Status::Ok).iter().any(|blank| is_wanted(&blank.id()));
        self.with_cases(self.cases.iter().filter(wanted).cloned().collect())
    }

    /// What can be measured of it without these ranks, if anything.
    pub fn without(&self, gone: &[Rank]) -> Option<Self> {
        self.with_cases(self.cases.iter().filter_map(|case| case.without(self.suite, gone)).collect())
    }

    /// For a GEMM on many cards at once, a step for each of them on its own. Otherwise none.
    pub fn each_card_alone(&self) -> Vec<Self> {
        let parts = self.cases.iter().find(|case| case.with_each_card).map(Case::parts).unwrap_or_default();
        let alone =
            |(_, part): (Rank, Case)| Self::new(self.suite, vec![Case::labelled(Measurement::ALONE, part.work)]);
        parts.into_iter().map(alone).collect()
    }

    /// Identifies the part of the step that begins with `case`.
    pub fn id_from(&self, case: &Case, graph: &Graph) -> StepId {
        let first = case.measurement(self.suite, Status::Ok).id();
        StepId { first, ranks: self.ranks.clone(), reach: Reach::of(self.suite, &self.ranks, graph) }
    }

    /// How many measurements it yields.
    pub fn measurements(&self) -> usize {
        self.cases.iter().map(|case| 1 + if case.with_each_card { case.work.ranks().len() } else { 0 }).sum()
    }

    /// How many cases take turns sample by sample, so that drift and noise fall on them alike. Sizes of a collective
    /// run one after another instead, each under its own deadline.
    pub fn interleaved_cases(&self) -> usize {
        if self.suite.has_sizes() { 1 } else { self.cases.len() }
    }

    /// Names the part of the step that begins with `case`: `pairs on ranks 0, 1 at 256 MiB`.
    pub fn name_from(&self, case: &Case) -> String {
        let ranks = self.ranks();
        let label = case.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
        let what = match &case.work {
            Work::Gemm { spec, .. } => format!(", {spec}"),
            Work::Memory { spec, .. } => format!(", {spec}"),
            Work::Burn(_) => ", while setting up".to_owned(),
            _ => format!(" at {}", case.bytes()),
        };
        format!("{}{label} on {}{what}", self.suite, named_ranks(ranks))
    }
}

/// Steps on disjoint hosts, which run at the same time.
pub type Round = Vec<Step>;
