//! Devices that trail others of the same model on the same work.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::record::{Finding, Kind, Measurement, Record, Severity, Suite};
use crate::stats::{median, quantile, spread};
use crate::units::{Rank, figure};

/// Healthy cards in one server differ by 5% or a little more.
const WARN_LOSS: f64 = 0.10;
const FAIL_LOSS: f64 = 0.25;
/// How many standard errors a loss must exceed.
pub const SIGMAS: f64 = 4.0;
/// Where among the siblings the healthy figure is taken, so that it survives when half of them are slow.
const HEALTHY_QUANTILE: f64 = 0.7;

/// One rank against its siblings on one piece of work.
struct Comparison {
    loss: f64,
    noise: f64,
    evidence: String,
}

/// Measurements of the same work. A `family`, such as a type, is judged as a whole, so that one unlucky search or
/// one disturbed timing blames nobody.
struct Workload<'a> {
    family: String,
    name: String,
    /// Each with the best that its card has shown.
    entries: Vec<(&'a Measurement, Option<f64>)>,
}

fn workloads(record: &Record) -> Vec<Workload<'_>> {
    let gemms = record.gemms(Suite::Gemm).into_iter().map(|product| Workload {
        family: format!("{} GEMMs", product.spec.dtype.in_words()),
        name: product.name(),
        entries: product.cards.iter().map(|(rank, entry)| (*entry, product.best_of(*rank))).collect(),
    });
    let kernels = record.suite(Suite::Memory).filter(|entry| entry.ranks.len() == 1);
    let kernels =
        kernels.filter_map(|entry| Some((entry.memory.as_deref()?, (entry, entry.best_rate())))).into_group_map();
    let kernels = kernels.into_iter().sorted_by_key(|(spec, _)| *spec).map(|(spec, entries)| Workload {
        family: "memory bandwidth".to_owned(),
        name: spec.to_string(),
        entries,
    });
    gemms.chain(kernels).collect()
}

fn compare(name: &str, own: &Measurement, best: f64, siblings: &[(&Measurement, Option<f64>)]) -> Option<Comparison> {
    let others = siblings.iter().map(|(entry, _)| entry).filter(|entry| entry.ranks != own.ranks);
    let values = others.clone().filter_map(|entry| entry.rate()).collect_vec();
    let (value, healthy) = (best, quantile(values.iter().copied(), HEALTHY_QUANTILE)?);
    // Slow siblings must not pass for noise, so the scatter is that of the faster half.
    let middle = median(values.iter().copied())?;
    let scatter = spread(&values.into_iter().filter(|value| *value >= middle).collect_vec());
    let errors = [own.error_of_median(), median(others.filter_map(|entry| entry.error_of_median())), scatter];
    let unit = own.unit.map(|unit| unit.to_string()).unwrap_or_default();
    let method = own.method.as_ref().map(|method| format!(" ({method})")).unwrap_or_default();
    Some(Comparison {
        loss: 1.0 - value / healthy,
        noise: errors.into_iter().flatten().fold(0.0, f64::hypot),
        evidence: format!("{name}: {} {unit} at best, against {}{method}", figure(value), figure(healthy)),
    })
}

pub fn findings(record: &Record) -> Vec<Finding> {
    let model = |rank: Rank| {
        let reported = record.devices.get(rank).and_then(|device| device.details.model.as_ref());
        record.rating(rank).map(|rating| &rating.name).or(reported)
    };
    let models = (0..record.devices.len()).map(model).collect_vec();
    let mut comparisons: BTreeMap<Rank, BTreeMap<String, Vec<Comparison>>> = BTreeMap::new();
    for Workload { family, name, entries } in workloads(record) {
        for siblings in entries.into_iter().into_group_map_by(|(entry, _)| models.get(entry.ranks[0])).into_values() {
            for (own, best) in &siblings {
                let family = comparisons.entry(own.ranks[0]).or_default().entry(family.clone()).or_default();
                family.extend(best.and_then(|best| compare(&name, own, best, &siblings)));
            }
        }
    }
    comparisons.into_iter().filter_map(|(rank, families)| judge(record, rank, families)).collect()
}

fn judge(record: &Record, rank: Rank, families: BTreeMap<String, Vec<Comparison>>) -> Option<Finding> {
    let least = if record.on_cpus() { FAIL_LOSS } else { WARN_LOSS };
    let slow = families.into_iter().filter_map(|(family, comparisons)| {
        let clear = comparisons.iter().filter(|comparison| comparison.loss >= least.max(SIGMAS * comparison.noise));
        let is_slow = 2 * clear.count() > comparisons.len();
        Some((family, median(comparisons.iter().map(|comparison| comparison.loss)).filter(|_| is_slow)?, comparisons))
    });
    let slow = slow.collect_vec();
    let worst = slow.iter().map(|(_, loss, _)| *loss).reduce(f64::max)?;
    let families = slow.iter().map(|(family, ..)| family).join(", ");
    let one_host = record.has_one_host();
    let (severity, advice) = match (record.on_cpus(), one_host) {
        (true, true) => (Severity::Info, "Cores of one host differ in kind and in load. Repeat on an idle host."),
        (true, false) => (Severity::Warn, "Check this host's load, its frequency governor and its memory channels."),
        (false, _) => (
            if worst >= FAIL_LOSS { Severity::Fail } else { Severity::Warn },
            "If its siblings ran another solution, repeat with a longer --search. Compare its clocks, \
             power cap and temperature with its siblings' (`collbench monitor`), and look for \
             another process on it. Then swap it with a healthy card: a fault that stays with the slot is cooling \
             or power.",
        ),
    };
    let (device, most) = (record.describe(rank), if slow.len() > 1 { "up to " } else { "" });
    let summary = format!("The device of {device} trails its siblings by {most}{:.0}% in {families}.", 100.0 * worst);
    Some(Finding {
        ranks: vec![rank],
        evidence: slow
            .into_iter()
            .flat_map(|(.., comparisons)| comparisons)
            .map(|comparison| comparison.evidence)
            .collect(),
        advice: advice.to_owned(),
        ..Finding::new(Kind::SlowCompute, severity, summary)
    })
}
