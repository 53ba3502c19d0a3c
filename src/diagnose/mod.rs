//! From a record to its findings and its verdict. Pure: it reads nothing but the record.

mod collectives;
pub mod compute;
mod contention;
mod expected;
mod failures;
mod incidents;
mod paths;
mod soak;
pub mod stack;
mod staging;
pub mod telemetry;

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;

use crate::record::{Finding, Kind, Measurement, Record, Status, Suite, Verdict};
use crate::stats::median;
use crate::topology::{DeviceId, Graph, Machine};
use crate::units::{Rank, unordered};

/// A finding lists this many examples at most; its `pairs` are always complete.
const MAX_EVIDENCE: usize = 12;
/// A path fails from a loss of 25%, to the nearest percent.
const FAILING_LOSS: f64 = 0.245;
/// Local work that trails its siblings' median by this much is measured again.
const SUSPICIOUS_LOCAL_LOSS: f64 = 0.10;

/// A record with the graph that its traffic crossed.
struct Context<'a> {
    record: &'a Record,
    graph: Graph,
}

impl<'a> Context<'a> {
    fn of(record: &'a Record) -> Self {
        Self { record, graph: crossed_graph(record) }
    }

    fn has_isolated_copies(&self) -> bool {
        self.record.suite(Suite::P2p).any(|cell| cell.value.is_some())
    }
}

/// CPU ranks cross no PCIe link, even where they stand in for a topology's GPUs.
fn crossed_graph(record: &Record) -> Graph {
    let hosts = || record.devices.iter().map(|device| DeviceId { bus_id: None, ..device.id.clone() }).collect_vec();
    if record.on_cpus() { Graph::new(&Machine::default(), &hosts()) } else { record.graph() }
}

/// A platform finding, as evidence for one about traffic.
fn cited(finding: &Finding) -> String {
    format!("Platform check: {}", finding.summary)
}

fn pairs_of(measurements: &[&Measurement]) -> Vec<[Rank; 2]> {
    measurements.iter().filter_map(|measurement| measurement.pair()).sorted().dedup().collect()
}

/// The rank that took part in every one of the measurements, if it is the only such.
fn rank_in_all(measurements: &[&Measurement]) -> Option<Rank> {
    let in_all = |rank: &Rank| measurements.iter().all(|measurement| measurement.ranks.contains(rank));
    measurements.first()?.ranks.iter().copied().filter(in_all).exactly_one().ok()
}

/// The pairs whose slowness has an explanation, so that no later check reports its effects as a second fault.
#[derive(Default)]
struct Blamed(HashSet<[Rank; 2]>);

impl Blamed {
    fn add(&mut self, findings: &[Finding]) {
        for finding in findings.iter().filter(|finding| !finding.pairs.is_empty()) {
            // A probe stands for all the pairs among its ranks.
            let ranks = if finding.kind == Kind::Contention {
                finding.pairs.concat().into_iter().unique().collect()
            } else {
                Vec::new()
            };
            let among = ranks.iter().flat_map(|a| ranks.iter().map(|b| [*a, *b]));
            self.0.extend(finding.pairs.iter().copied().chain(among).map(|[a, b]| unordered(a, b)));
        }
    }

    fn has(&self, a: Rank, b: Rank) -> bool {
        self.0.contains(&unordered(a, b))
    }

    fn covers_most_of(&self, pairs: &[[Rank; 2]]) -> bool {
        2 * pairs.iter().filter(|[a, b]| self.has(*a, *b)).count() >= pairs.len()
    }

    fn touches(&self, group: &[Rank]) -> bool {
        group.iter().any(|a| group.iter().any(|b| self.has(*a, *b)))
    }
}

/// Fills in the expected values, the findings and the verdict, replacing any that the record had.
pub fn diagnose(record: &mut Record) {
    let graph = crossed_graph(record);
    expect(record, &graph);
    compute::expect(record);
    let mut findings = incidents::findings(record);
    findings.extend(traffic_findings(&Context { record, graph }));
    findings.extend(compute::findings(record));
    findings.extend(stack::findings(record));
    findings.extend(telemetry::findings(&record.telemetry, &record.topology, &record.device_ids(), &record.platform));
    findings.extend(record.platform.iter().cloned());
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.kind));

    let has_result = record.measurements.iter().any(|measurement| measurement.status == Status::Ok);
    record.verdict = Verdict::of(&findings, has_result && record.missing.is_empty());
    record.findings = findings;
}

fn expect(record: &mut Record, graph: &Graph) {
    for measurement in &mut record.measurements {
        let expectation = expected::of(graph, measurement);
        measurement.expected = expectation.as_ref().map(|expectation| expectation.value);
        measurement.limit = expectation.map(|expectation| Box::new(graph.name(expectation.limit)));
    }
}

/// From the most direct evidence to the least, each check leaving alone what an earlier one has explained.
fn traffic_findings(context: &Context) -> Vec<Finding> {
    let mut findings = failures::findings(context.record);
    let (by_staging, mut by_paths) = (staging::findings(context), paths::findings(context));
    let mut blamed = Blamed::default();
    // Where direct copies are broken throughout, their ragged matrix points at no link.
    if by_staging.iter().any(|finding| finding.kind == Kind::SlowEverywhere) {
        by_paths.retain(|finding| finding.pairs.is_empty());
    }
    blamed.add(&by_paths);
    let is_news = |finding: &Finding| finding.kind != Kind::SlowerThanStaged || !blamed.covers_most_of(&finding.pairs);
    findings.extend(by_staging.into_iter().filter(is_news).chain(by_paths).chain(contention::findings(context)));
    blamed.add(&findings);
    findings.extend(paths::further_findings(context, &mut blamed));
    findings.extend(collectives::findings(context, &blamed));
    findings.extend(soak::findings(context));
    findings
}

/// The measurements of a suite that should be taken again before anything is concluded from them.
pub fn suspects(record: &Record, suite: Suite) -> Vec<&Measurement> {
    let context = Context::of(record);
    let of_traffic = [paths::suspects, contention::suspects, collectives::suspects].map(|find| find(&context, suite));
    of_traffic.into_iter().flatten().chain(trailing_siblings(record, suite)).collect()
}

fn trailing_siblings(record: &Record, suite: Suite) -> Vec<&Measurement> {
    if record.crowded {
        return Vec::new();
    }
    let least = |siblings: &[&Measurement]| {
        median(siblings.iter().filter_map(|entry| entry.value)).unwrap_or(0.0) * (1.0 - SUSPICIOUS_LOCAL_LOSS)
    };
    let mut trailing = Vec::new();
    for product in record.gemms(suite) {
        let least = least(&product.cards.values().copied().collect_vec());
        for (rank, card) in &product.cards {
            if product.best_of(*rank).is_some_and(|best| best < least) {
                trailing.push(*product.alone.get(rank).unwrap_or(card));
            }
        }
    }
    let kernels = record.suite(suite).filter_map(|entry| Some((entry.memory.as_deref()?, entry)));
    for siblings in kernels.into_group_map().into_values() {
        let least = least(&siblings);
        trailing.extend(siblings.into_iter().filter(|entry| entry.best().is_some_and(|best| best < least)));
    }
    trailing
}

#[cfg(test)]
mod tests;
