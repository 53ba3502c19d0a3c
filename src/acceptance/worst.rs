//! The worst figure that a record holds for each requirement. Judging and deriving a baseline share these.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::record::{Measurement, Path, Record, Status, Suite, Unit};
use crate::topology::{Graph, Group, Part, PartKind, Tier};
use crate::units::{Rank, named_ranks};
use crate::work::{CollectiveOp, DataType};

#[derive(Clone, Copy)]
pub struct Worst<'a> {
    /// One without a value, if any failed.
    pub measurement: &'a Measurement,
    /// Whether everything that the requirement covers was measured.
    pub whole: bool,
    /// Of a matrix that was only sampled: how many cells were measured, and how many it has.
    pub sample: Option<[usize; 2]>,
}

impl Worst<'_> {
    pub fn place(&self) -> String {
        let place = match self.measurement.ranks[..] {
            [from, to] if self.measurement.suite.is_directed() => format!("{from} to {to}"),
            ref ranks => named_ranks(ranks),
        };
        let is_warm = self.measurement.first_value().is_some_and(|first| Some(first) != self.measurement.value);
        let place = if is_warm { format!("{place}, warm") } else { place };
        match self.sample {
            Some([cells, all]) => format!("{place}; a sample of {cells} of {all} paths"),
            None => place,
        }
    }
}

pub struct Figures<'a> {
    record: &'a Record,
    graph: Graph,
}

impl<'a> Figures<'a> {
    pub fn new(record: &'a Record) -> Self {
        // A requirement covers the excluded cards too.
        Self { record, graph: record.crossed_graph().without(&[]) }
    }

    /// Each class that the suite has a cell of. `any` covers them all.
    pub fn paths(&self, suite: Suite) -> BTreeMap<Path, Worst<'a>> {
        let ranks = self.record.devices.len();
        let all_cells = ranks * ranks.saturating_sub(1) / if suite.is_directed() { 1 } else { 2 };
        // A sampled matrix is whole, and an interrupted one is not.
        let measured = self.record.suite(suite).count();
        let whole = (self.record.missing.is_empty() && self.record.excluded.is_empty()) || measured >= all_cells;
        let sample = (whole && measured < all_cells).then_some([measured, all_cells]);
        let whole = whole && self.record.trusted(suite).count() == measured;
        let cells = self.record.trusted(suite).filter_map(|entry| Some((entry.pair()?, entry)));
        let classed = cells.flat_map(|([from, to], entry)| {
            [Some(Path::Any), Path::of(self.graph.class(from, to))].into_iter().flatten().map(move |path| (path, entry))
        });
        lowest(classed, |_| whole).into_iter().map(|(path, worst)| (path, Worst { sample, ..worst })).collect()
    }

    pub fn has_unclassed_paths(&self, suite: Suite) -> bool {
        self.record.suite(suite).filter_map(Measurement::pair).any(|[a, b]| Path::of(self.graph.class(a, b)).is_none())
    }

    pub fn tiers(&self) -> BTreeMap<Tier, Worst<'a>> {
        let best = self.best_of_each_group(Suite::Tiers, |entry| entry.tier);
        let groups = self.graph.groups();
        let of_tier = |tier: &Tier| groups.iter().filter(|group| group.tier == *tier).collect_vec();
        lowest(best.iter().copied(), |tier| of_tier(tier).into_iter().all(|group| is_among(group, &best)))
    }

    pub fn tier_sizes(&self) -> BTreeMap<usize, Worst<'a>> {
        let size = |entry: &Measurement| (entry.tier != Some(Tier::Spread)).then_some(entry.ranks.len());
        let best = self.best_of_each_group(Suite::Tiers, size);
        let is_whole = |size: &usize| {
            self.graph.groups_of_size(*size).iter().all(|group| group.tier == Tier::Spread || is_among(group, &best))
        };
        lowest(best.iter().copied(), is_whole)
    }

    /// Whether the topology says where each of the run's cards is, so that what it lacks is really absent.
    pub fn has_known_layout(&self) -> bool {
        self.graph.ranks() > 1 && (1..self.graph.ranks()).all(|rank| Path::of(self.graph.class(0, rank)).is_some())
    }

    pub fn has_path(&self, wanted: Path) -> bool {
        let mut pairs = (0..self.graph.ranks()).array_combinations();
        wanted == Path::Any || pairs.any(|[a, b]| Path::of(self.graph.class(a, b)).is_none_or(|found| found == wanted))
    }

    pub fn has_tier(&self, tier: Tier) -> bool {
        self.graph.groups().iter().any(|group| group.tier == tier)
    }

    pub fn sweeps(&self) -> BTreeMap<CollectiveOp, Worst<'a>> {
        let is_time = |entry: &Measurement| entry.unit == Some(Unit::Microseconds);
        let op = |entry: &Measurement| entry.collective.filter(|_| !is_time(entry)).map(|spec| spec.op);
        self.lowest_of_all_cards(&self.best_of_each_group(Suite::Sweep, op))
    }

    pub fn gemms(&self) -> BTreeMap<DataType, Worst<'a>> {
        // Only some cards have a figure alone, and all must be held to the same test.
        let is_main = |entry: &Measurement| entry.label.as_deref() != Some(Measurement::ALONE);
        self.on_every_card(Suite::Gemm, |entry| entry.gemm.as_ref().filter(|_| is_main(entry)).map(|spec| spec.dtype))
    }

    pub fn memory(&self) -> Option<Worst<'a>> {
        self.on_every_card(Suite::Memory, |_| Some(())).remove(&())
    }

    pub fn host_copy(&self) -> Option<Worst<'a>> {
        let directions = self.on_every_card(Suite::HostCopy, Measurement::copy_direction);
        let whole = directions.len() == 2 && directions.values().all(|worst| worst.whole);
        lowest(directions.into_values().map(|worst| ((), worst.measurement)), |()| whole).remove(&())
    }

    /// The greatest gap between a pair's two directions, in percent of the faster, with the slower direction.
    pub fn asymmetry(&self) -> Option<(f64, Worst<'a>)> {
        let cells = self.record.trusted(Suite::P2p).filter_map(|entry| Some((entry.pair()?, entry.value?, entry)));
        let rates: HashMap<[Rank; 2], f64> = cells.clone().map(|(pair, rate, _)| (pair, rate)).collect();
        let gaps =
            cells.filter_map(|([from, to], rate, entry)| Some((100.0 * (1.0 - rate / rates.get(&[to, from])?), entry)));
        let (gap, measurement) = gaps.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((gap, Worst { measurement, ..*self.paths(Suite::P2p).get(&Path::Any)? }))
    }

    /// The links above the run's cards, or above their switches. `None` stands for a card that the topology lacks.
    pub fn links(&self, kind: PartKind) -> Vec<Option<&'a Part>> {
        let gpus = if self.record.on_cpus() { Vec::new() } else { self.record.topology.gpus() };
        let placed: HashMap<_, _> = gpus.into_iter().map(|gpu| (gpu.id(), gpu)).collect();
        let parts = self.record.devices.iter().flat_map(|device| match placed.get(&device.id) {
            None => vec![None],
            Some(gpu) if kind == PartKind::Gpu => vec![Some(gpu.part)],
            Some(gpu) => gpu.switches.iter().copied().map(Some).collect(),
        });
        parts.collect()
    }

    fn on_every_card<K: Ord + Clone>(
        &self,
        suite: Suite,
        key: impl Fn(&Measurement) -> Option<K>,
    ) -> BTreeMap<K, Worst<'a>> {
        let best = self.best_of_each_group(suite, |entry| key(entry).filter(|_| entry.ranks.len() == 1));
        self.lowest_of_all_cards(&best)
    }

    /// Whole only where every card took part in one of the measurements.
    fn lowest_of_all_cards<K: Ord + Clone>(&self, best: &[(K, &'a Measurement)]) -> BTreeMap<K, Worst<'a>> {
        let cards = |key: &K| {
            best.iter().filter(|(measured, _)| measured == key).flat_map(|(_, entry)| &entry.ranks).unique().count()
        };
        lowest(best.iter().cloned(), |key| cards(key) >= self.record.devices.len())
    }

    /// For each key and set of ranks, the fastest measurement, or one that failed.
    fn best_of_each_group<K: Ord>(
        &self,
        suite: Suite,
        key: impl Fn(&Measurement) -> Option<K>,
    ) -> Vec<(K, &'a Measurement)> {
        let mut best: BTreeMap<(K, &[Rank]), &Measurement> = BTreeMap::new();
        for entry in self.record.trusted(suite).filter(|entry| entry.status != Status::Unsupported) {
            let Some(key) = key(entry) else { continue };
            let known = best.entry((key, &entry.ranks)).or_insert(entry);
            if known.value.is_some() && (entry.value.is_none() || entry.value > known.value) {
                *known = entry;
            }
        }
        best.into_iter().map(|((key, _), entry)| (key, entry)).collect()
    }
}

/// By members, so that a measurement of part of a group does not stand in for the group.
fn is_among<K>(group: &Group, measured: &[(K, &Measurement)]) -> bool {
    measured.iter().any(|(_, entry)| entry.ranks.iter().sorted().eq(group.ranks.iter().sorted()))
}

/// A measurement without a value is lower than any with one.
fn lowest<'a, K: Ord>(
    entries: impl IntoIterator<Item = (K, &'a Measurement)>,
    is_whole: impl Fn(&K) -> bool,
) -> BTreeMap<K, Worst<'a>> {
    let mut lowest = BTreeMap::new();
    for (key, measurement) in entries {
        let known =
            lowest.entry(key).or_insert_with_key(|key| Worst { measurement, whole: is_whole(key), sample: None });
        if measurement.value < known.measurement.value {
            known.measurement = measurement;
        }
    }
    lowest
}
