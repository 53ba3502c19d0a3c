//! Groups whose collective is slow although their paths are not, and sweeps that dip in mid-range.

use itertools::Itertools;

use super::paths::{healthy_level, is_large};
use super::{Blamed, Context, FAILING_LOSS, MAX_EVIDENCE, expected};
use crate::record::{Finding, Kind, Measurement, Record, Severity, Suite};
use crate::units::{figure, rank_list};

/// A library's efficiency varies widely by platform, so only half of the expected value is an alarm.
const MIN_SHARE_OF_EXPECTED: f64 = 0.5;
const FAILING_SHARE_OF_EXPECTED: f64 = 1.0 / 3.0;
const LIKE_GROUPS: &str = "in like groups";
/// A size that reaches less than this share of both a smaller and a larger one is a dip.
const DIP: f64 = 0.5;
/// So are neighbouring sizes that take this many times as long as a larger one. A single such row can be a hiccup.
const LAG: f64 = 4.0;

/// Each slow group's largest size, with what it should have reached and why.
fn slow_groups<'a>(context: &Context<'a>, suite: Suite) -> Vec<(&'a Measurement, f64, &'static str)> {
    let all = context
        .record
        .suite(suite)
        .filter(|group| !context.record.on_cpus() && group.collective.is_some() && group.ranks.len() > 1);
    let largest = all.clone().map(|group| (&group.ranks, group.bytes)).into_grouping_map().max();
    let groups = all.filter(|group| group.bytes == largest[&group.ranks] && group.value.is_some()).collect_vec();
    let kind = |group: &Measurement| (group.ranks.len(), group.tier, group.collective, group.bytes);
    let rating = |group: &Measurement| expected::of(&context.graph, group).map(|expectation| expectation.value);
    let share = |group: &Measurement| Some(group.value? / rating(group).unwrap_or(1.0));
    let shares = groups.iter().filter_map(|group| Some((kind(group), share(group)?))).into_group_map();
    let slow = groups.iter().filter_map(|&group| {
        let siblings = shares.get(&kind(group))?;
        let of_siblings = healthy_level(siblings, 0.0)? * rating(group).unwrap_or(1.0);
        let best = group.best()? * (1.0 + 3.0 * group.error_of_median().unwrap_or(0.0));
        let by_siblings = (best < of_siblings * (1.0 - FAILING_LOSS)).then_some((group, of_siblings, LIKE_GROUPS));
        let by_model = rating(group).filter(|rating| is_large(group) && best < rating * MIN_SHARE_OF_EXPECTED);
        by_siblings.or(by_model.map(|rating| (group, rating, "expected")))
    });
    slow.collect()
}

/// The best time that a point has shown. One stall in a batch raises its mean, but not its fastest single operation,
/// nor a later pass.
fn best_time(point: &Measurement) -> Option<f64> {
    let by_pass =
        point.best().zip(point.value).map_or(1.0, |(best, value)| point.goodness(best) / point.goodness(value));
    let time = point.time_us? / if by_pass.is_finite() { by_pass } else { 1.0 };
    Some(point.samples_us.iter().map(|sample| f64::from(*sample)).fold(time, f64::min))
}

/// For each value, the extreme of those that came before it.
fn running(values: impl Iterator<Item = f64>, start: f64, extreme: fn(f64, f64) -> f64) -> Vec<f64> {
    values.scan(start, |so_far, value| Some(std::mem::replace(so_far, extreme(*so_far, value)))).collect()
}

/// The points that dip, each with the bandwidth that it should at least have reached.
fn dips(record: &Record) -> Vec<(&Measurement, f64)> {
    let mut dips = Vec::new();
    for curve in record.curves() {
        let timed = |point: &&Measurement| Some((point.algorithm_bandwidth()?, point.time_us?, best_time(point)?));
        let (points, figures): (Vec<&Measurement>, Vec<_>) =
            curve.points.iter().filter_map(|point| Some((*point, timed(point)?))).unzip();
        let (bandwidths, times) = (figures.iter().map(|figures| figures.0), figures.iter().map(|figures| figures.1));
        let highest_before = running(bandwidths.clone(), 0.0, f64::max);
        let mut highest_after = running(bandwidths.rev(), 0.0, f64::max);
        let mut quickest_after = running(times.rev(), f64::INFINITY, f64::min);
        highest_after.reverse();
        quickest_after.reverse();
        let lags = |index: usize| figures.get(index).is_some_and(|(.., best)| *best > LAG * quickest_after[index]);
        for (index, &(bandwidth, time, best)) in figures.iter().enumerate() {
            let around = highest_before[index].min(highest_after[index]);
            if bandwidth * time / best < DIP * around {
                dips.push((points[index], around));
            } else if index > 0 && lags(index) && (lags(index - 1) || lags(index + 1)) {
                dips.push((points[index], bandwidth * time / quickest_after[index]));
            }
        }
    }
    dips
}

pub fn suspects<'a>(context: &Context<'a>, suite: Suite) -> Vec<&'a Measurement> {
    let dips = if suite == Suite::Sweep { dips(context.record) } else { Vec::new() };
    let groups = if matches!(suite, Suite::Tiers | Suite::Sweep) { slow_groups(context, suite) } else { Vec::new() };
    groups.into_iter().map(|(group, ..)| group).chain(dips.into_iter().map(|(point, _)| point)).collect()
}

pub fn findings(context: &Context, blamed: &Blamed) -> Vec<Finding> {
    [slow_collective(context, blamed), sweep_dip(context.record)].into_iter().flatten().collect()
}

fn slow_collective(context: &Context, blamed: &Blamed) -> Option<Finding> {
    let slow = [Suite::Tiers, Suite::Sweep].into_iter().flat_map(|suite| slow_groups(context, suite));
    let share = |(group, reference, _): &(&Measurement, f64, &str)| group.value.unwrap_or(0.0) / reference;
    let slow = slow.filter(|(group, ..)| !blamed.touches(&group.ranks)).sorted_by(|a, b| share(a).total_cmp(&share(b)));
    let slow = slow.unique_by(|(group, ..)| &group.ranks).collect_vec();
    let reading = |slow: &(&Measurement, f64, &str)| {
        let (group, reference, basis) = slow;
        let op = group.collective.map(|spec| spec.op.to_string()).unwrap_or_default();
        let name = group.label.clone().unwrap_or_else(|| format!("ranks {}", rank_list(&group.ranks)));
        let value = figure(group.value.unwrap_or(0.0));
        format!(
            "`{op}` on {name} reaches {value} GB/s at {}, against {} {basis} ({:.2}×).",
            group.bytes,
            figure(*reference),
            share(slow)
        )
    };
    let worst = slow.first()?;
    let (sequel, advice) = match context.has_isolated_copies() {
        true => (
            " No slow path explains it.",
            "Run again with NCCL_DEBUG=INFO to see the transport and the number of channels. Shared memory (SHM) in place of \
             P2P costs about this much. On Intel, ARM and Zhaoxin CPUs, RCCL uses it by design between cards that are not \
             under one switch tree, which is no fault of the machine. A ring across sockets may also have only 2 channels: \
             run with NCCL_MIN_NCHANNELS=8 to see whether that is the limit.",
        ),
        false => ("", "Run `collbench p2p host-copy contention` to locate the cause."),
    };
    let fails = worst.2 == LIKE_GROUPS || share(worst) < FAILING_SHARE_OF_EXPECTED;
    Some(Finding {
        evidence: slow.iter().skip(1).take(MAX_EVIDENCE).map(reading).collect(),
        advice: advice.to_owned(),
        ..Finding::new(
            Kind::SlowCollective,
            if fails { Severity::Fail } else { Severity::Warn },
            reading(worst) + sequel,
        )
    })
}

fn sweep_dip(record: &Record) -> Option<Finding> {
    let dips = dips(record);
    let share = |(point, around): &(&Measurement, f64)| point.algorithm_bandwidth().unwrap_or(0.0) / around;
    let deepest = dips.iter().min_by(|a, b| share(a).total_cmp(&share(b)))?;
    let summary = format!(
        "The sweep dips at {}, to {:.2}× of what the sizes around it suggest.",
        deepest.0.bytes,
        share(deepest)
    );
    let reading = |dip: &(&Measurement, f64)| {
        format!("{}: {} us, {:.2}×.", dip.0.bytes, figure(dip.0.time_us.unwrap_or(0.0)), share(dip))
    };
    Some(Finding {
        evidence: dips.iter().unique_by(|(point, _)| point.bytes).take(MAX_EVIDENCE).map(reading).collect(),
        advice: "The library probably changes its algorithm or protocol there. Pin them (NCCL_PROTO, NCCL_ALGO, or MPI's eager \
                 limit) and sweep again."
            .to_owned(),
        // On shared cores a stall can last for every pass over one size.
        ..Finding::new(Kind::SweepDip, if record.crowded { Severity::Info } else { Severity::Warn }, summary)
    })
}
