//! The all-reduce speed of every pair of cards, from whatever a run has measured.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use crate::record::{Cause, Measurement, Record, Suite};
use crate::stats::median;
use crate::thresholds::gap::WARNING_LOSS;
use crate::thresholds::model::{STAGED_SHARE, TWO_RANK_RING_SHARE};
use crate::topology::{Graph, PathClass};
use crate::units::{Rank, unordered};

/// A farther class of path must be this much faster than a nearer one to be preferred, since groups that work at the
/// same time share its links.
const WORTH_GOING_FARTHER: f64 = 1.05;
/// What makes it lose otherwise.
const TIE_BREAK: f64 = 0.999;
/// Other slow pairs that lie this near each other get one speed, or their noise would keep slow cards from sharing a group.
const ALIKE: f64 = 1.015;

pub struct PairSpeeds<'a> {
    graph: &'a Graph,
    /// The usual speed in each class. Differences within the noise would only scatter the groups.
    levels: BTreeMap<PathClass, f64>,
    /// The pairs that are slower than their class. 0 for one that failed.
    slow: HashMap<[Rank; 2], f64>,
}

impl<'a> PairSpeeds<'a> {
    /// `None` if the run has neither `pairs` nor `p2p`.
    pub fn new(record: &Record, graph: &'a Graph) -> Option<Self> {
        let blamed = record.findings.iter().filter(|finding| finding.is_alarm()).flat_map(|finding| &finding.pairs);
        let blamed: HashSet<_> = blamed.map(|[a, b]| unordered(*a, *b)).collect();
        let mut speeds = Self { graph, levels: BTreeMap::new(), slow: HashMap::new() };
        let mut shares: HashMap<[Rank; 2], f64> = HashMap::new();
        // The all-reduces set the levels where there are any, since the library may not use P2P.
        for (suite, scale) in [(Suite::Pairs, 1.0), (Suite::P2p, TWO_RANK_RING_SHARE)] {
            let cells = record.suite(suite).filter(|cell| !cell.doubted).filter_map(|cell| Some((cell.pair()?, cell)));
            for (class, cells) in cells.into_group_map_by(|([a, b], _)| graph.class(*a, *b)) {
                let values = |sound_only: bool| {
                    let own = cells.iter().filter(|([a, b], _)| !sound_only || !blamed.contains(&unordered(*a, *b)));
                    median(own.filter_map(|(_, cell)| cell.value))
                };
                let level = values(true).or(values(false));
                level.into_iter().for_each(|level| _ = speeds.levels.entry(class).or_insert(level * scale));
                for ([a, b], cell) in cells {
                    let (pair, share) = (unordered(a, b), share_of_its_class(cell, level));
                    if share < 1.0 - WARNING_LOSS || (share < 1.0 && blamed.contains(&pair)) {
                        let lowest = shares.entry(pair).or_insert(share);
                        *lowest = lowest.min(share);
                    }
                }
            }
        }
        let mut nearer = speeds.levels.values().next().copied()? / TIE_BREAK;
        for level in speeds.levels.values_mut() {
            if *level < nearer * WORTH_GOING_FARTHER {
                *level = level.min(nearer * TIE_BREAK);
            }
            nearer = *level;
        }
        let mut slow: HashMap<_, _> =
            shares.into_iter().map(|([a, b], share)| ([a, b], share * speeds.level(a, b))).collect();
        speeds.slow = pool_by_link(record, graph, &slow);
        slow.retain(|pair, _| !speeds.slow.contains_key(pair));
        let slow = slow.into_iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).collect_vec();
        for alike in slow.chunk_by(|slower, faster| faster.1 <= slower.1 * ALIKE) {
            speeds.slow.extend(alike.iter().map(|(pair, _)| (*pair, alike[alike.len() / 2].1)));
        }
        Some(speeds)
    }

    /// A class that was not measured is taken to be as slow as the slowest that was.
    fn level(&self, a: Rank, b: Rank) -> f64 {
        let slowest = || self.levels.values().copied().fold(f64::INFINITY, f64::min);
        self.levels.get(&self.graph.class(a, b)).copied().unwrap_or_else(slowest)
    }

    pub fn between(&self, a: Rank, b: Rank) -> f64 {
        self.slow.get(&unordered(a, b)).copied().unwrap_or_else(|| self.level(a, b))
    }

    /// The library may join any two members, so a group goes at the speed of its slowest pair.
    pub fn slowest_in(&self, ranks: &[Rank]) -> f64 {
        ranks.iter().array_combinations().map(|[a, b]| self.between(*a, *b)).fold(f64::INFINITY, f64::min)
    }
}

/// The pairs that cross a blamed link, each with the median speed of that link's pairs, since a single pair's
/// noise could make the wrong link look slowest. A pair that crosses several belongs to the slowest.
fn pool_by_link(record: &Record, graph: &Graph, slow: &HashMap<[Rank; 2], f64>) -> HashMap<[Rank; 2], f64> {
    let (mut by_link, mut pooled) = (Vec::new(), HashMap::new());
    for finding in record.findings.iter().filter(|finding| finding.is_alarm() && !finding.links.is_empty()) {
        let is_blamed = |link| finding.links.iter().any(|blamed| blamed.is_same_link_as(&graph.name(link)));
        let crossing = slow.keys().copied().filter(|&[a, b]| graph.route(a, b).into_iter().any(is_blamed));
        by_link.push(crossing.collect_vec());
    }
    loop {
        let medians = by_link
            .iter()
            .enumerate()
            .filter_map(|(index, pairs)| Some((index, median(pairs.iter().map(|pair| slow[pair]))?)));
        let Some((index, usual)) = medians.min_by(|a, b| a.1.total_cmp(&b.1)) else { return pooled };
        for pair in by_link.remove(index) {
            if (slow[&pair] - usual).abs() < WARNING_LOSS * usual {
                pooled.insert(pair, usual);
            }
        }
        for pairs in &mut by_link {
            pairs.retain(|pair| !pooled.contains_key(pair));
        }
    }
}

fn share_of_its_class(cell: &Measurement, level: Option<f64>) -> f64 {
    match cell.value.zip(level) {
        Some((value, level)) => value / level,
        None if cell.cause == Some(Cause::NoPeerAccess) => STAGED_SHARE,
        None if cell.status.is_failure() && cell.cause != Some(Cause::Ipc) => 0.0,
        None => 1.0,
    }
}
