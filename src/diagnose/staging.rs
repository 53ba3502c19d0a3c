//! Direct copies against those staged through the host, and figures too low for any GPU's link.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Context, MAX_EVIDENCE};
use crate::record::{Finding, Kind, Origin, Severity, Suite, Tool};
use crate::stats::median;
use crate::units::{Bytes, Rank, figure};

/// Direct over staged. Healthy machines go down to 0.72 in single cells across sockets, and the mildest known fault is 0.45.
const FAILING_RATIO: f64 = 0.6;
/// A direct copy that is this close to a staged one, and takes this long to start, is a staged one.
const SAME_SPEED: f64 = 0.03;
const STAGED_LATENCY_US: f64 = 10.0;
/// About what four Gen3 lanes carry, in GB/s.
const SLOWEST_PLAUSIBLE: f64 = 3.5;
const PLATEAU_SIZE: Bytes = Bytes::mib(32);

const CHECK_PLATFORM: &str = "Run `collbench doctor` as root on that machine. The usual causes are the IOMMU translating peer traffic, \
                              ACS redirect, and a virtual machine's emulated bridges.";

pub fn findings(context: &Context) -> Vec<Finding> {
    let values = |suite| {
        context.record.suite(suite).filter_map(|cell| Some((cell.pair()?, cell.value.filter(|value| *value > 0.0)?)))
    };
    let staged: HashMap<[Rank; 2], f64> = values(Suite::P2pStaged).collect();
    let both = values(Suite::P2p).filter_map(|(pair, direct)| Some((pair, direct, *staged.get(&pair)?))).collect_vec();
    let latency = median(values(Suite::P2pLatency).map(|(_, time)| time));
    let slower = slower_than_staged(&both);
    let implausible = implausibly_slow(context).filter(|_| slower.is_none());
    [slower, staged_in_disguise(context, &both, latency), implausible].into_iter().flatten().collect()
}

fn slower_than_staged(cells: &[([Rank; 2], f64, f64)]) -> Option<Finding> {
    let slower = cells.iter().filter(|(_, direct, staged)| direct / staged < FAILING_RATIO).collect_vec();
    let ratio = median(slower.iter().map(|(_, direct, staged)| direct / staged))?;
    let kind = if 4 * slower.len() >= 3 * cells.len() { Kind::SlowEverywhere } else { Kind::SlowerThanStaged };
    let summary = format!(
        "Direct copies are slower than those staged through the host, at {ratio:.2}×, in {} of {} directions.",
        slower.len(),
        cells.len()
    );
    let reading = |([from, to], direct, staged): &&([Rank; 2], f64, f64)| {
        format!("{from} → {to}: {} GB/s direct, {} staged.", figure(*direct), figure(*staged))
    };
    Some(Finding {
        pairs: slower.iter().map(|(pair, ..)| *pair).sorted().collect(),
        evidence: slower.iter().take(MAX_EVIDENCE).map(reading).collect(),
        advice: CHECK_PLATFORM.to_owned(),
        ..Finding::new(kind, Severity::Fail, summary)
    })
}

/// Other tools fall back to staging without saying so. Our own backends never do.
fn staged_in_disguise(context: &Context, cells: &[([Rank; 2], f64, f64)], latency: Option<f64>) -> Option<Finding> {
    let latency = latency.filter(|time| *time >= STAGED_LATENCY_US && context.record.origin == Origin::Imported)?;
    let gap = median(cells.iter().map(|(_, direct, staged)| (direct / staged - 1.0).abs()))
        .filter(|gap| *gap <= SAME_SPEED)?;
    Some(Finding {
        pairs: cells.iter().map(|(pair, ..)| *pair).sorted().collect(),
        evidence: vec![format!(
            "They are within {:.1}% of the staged ones, and take {} us where real peer writes take under 4.",
            100.0 * gap,
            figure(latency)
        )],
        advice: CHECK_PLATFORM.to_owned(),
        ..Finding::new(
            Kind::NoPeerAccess,
            Severity::Warn,
            "The copies that the log calls direct behave as if staged through the host.",
        )
    })
}

/// With no topology there is no expected value, but GPUs in one host have a floor all the same.
fn implausibly_slow(context: &Context) -> Option<Finding> {
    let record = context.record;
    let may_be_a_network =
        record.backend.includes(&Tool::Csv) || record.backend.includes(&Tool::Osu) || !record.has_one_host();
    if record.origin != Origin::Imported || may_be_a_network {
        return None;
    }
    let is_plateau = |suite, bytes| suite == Suite::P2p || (suite == Suite::Sweep && bytes >= PLATEAU_SIZE);
    let large = record
        .measurements
        .iter()
        .filter(|entry| entry.ranks.len() > 1 && entry.expected.is_none() && is_plateau(entry.suite, entry.bytes));
    let best = large.filter_map(|entry| entry.value).reduce(f64::max).filter(|best| *best < SLOWEST_PLAUSIBLE)?;
    Some(Finding {
        pairs: record.suite(Suite::P2p).filter_map(|cell| cell.pair()).sorted().collect(),
        advice: format!("{CHECK_PLATFORM} If the slots really are that narrow, give the topology with --topology."),
        ..Finding::new(
            Kind::SlowEverywhere,
            Severity::Warn,
            format!(
                "Nothing between these GPUs exceeds {} GB/s, which is less than four Gen3 lanes carry.",
                figure(best)
            ),
        )
    })
}
