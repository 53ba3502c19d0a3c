//! What a soak shows and a single pass cannot: figures that drift, and faults that come and go.

use itertools::Itertools;

use super::{Context, MAX_EVIDENCE, pairs_of, rank_in_all};
use crate::record::{Finding, History, Kind, Measurement, Severity};
use crate::stats::{median, spread};
use crate::units::{counted, figure, rank_list};

const MIN_DRIFT: f64 = 0.05;
const MIN_STRETCHES: usize = 4;

pub fn findings(context: &Context) -> Vec<Finding> {
    let soaked = context
        .record
        .measurements
        .iter()
        .filter_map(|measurement| Some((measurement, measurement.history.as_deref()?)));
    // Within a host, CPU ranks speed up and slow down with whatever else it is doing.
    let is_steady = |measurement: &Measurement| {
        !context.record.on_cpus() || !measurement.ranks.iter().map(|rank| context.graph.host(*rank)).all_equal()
    };
    let drifting = soaked
        .clone()
        .filter(|(measurement, _)| is_steady(measurement))
        .filter_map(|(measurement, history)| Some((measurement, drift(measurement, history)?)));
    let flickering = soaked.filter(|(measurement, history)| {
        (1..history.cycles).contains(&history.failures) || (history.dips > 0 && is_steady(measurement))
    });
    [drift_finding(&drifting.collect_vec()), intermittent_finding(&flickering.collect_vec())]
        .into_iter()
        .flatten()
        .collect()
}

/// The end of the soak over its start, where that has fallen by more than the trend's own wobble.
fn drift(measurement: &Measurement, history: &History) -> Option<f64> {
    let trend = history.trend.iter().map(|value| measurement.goodness(*value)).collect_vec();
    let ends = (trend.len() >= MIN_STRETCHES).then(|| trend.len().div_ceil(8))?;
    let ratio = median(trend[trend.len() - ends..].iter().copied())? / median(trend[..ends].iter().copied())?;
    let wobble = spread(&trend.windows(2).map(|pair| pair[1] / pair[0]).collect_vec())?;
    (1.0 - ratio > MIN_DRIFT.max(5.0 * wobble)).then_some(ratio)
}

fn name(measurement: &Measurement) -> String {
    let label = measurement.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
    let spec = measurement
        .gemm
        .as_ref()
        .map(|spec| format!(" {spec}"))
        .or(measurement.memory.as_ref().map(|spec| format!(" {spec}")));
    format!("{}{}{label} on {}", measurement.suite, spec.unwrap_or_default(), rank_list(&measurement.ranks))
}

fn about(measurements: &[&Measurement], finding: Finding) -> Finding {
    Finding { ranks: rank_in_all(measurements).into_iter().collect(), pairs: pairs_of(measurements), ..finding }
}

fn drift_finding(drifting: &[(&Measurement, f64)]) -> Option<Finding> {
    let ratio = median(drifting.iter().map(|(_, ratio)| *ratio))?;
    let worst = drifting.iter().k_smallest_by(MAX_EVIDENCE, |a, b| a.1.total_cmp(&b.1));
    let summary = format!(
        "{} fell during the soak, typically to {ratio:.2}× of the start.",
        counted(drifting.len(), "measurement")
    );
    let finding = Finding {
        evidence: worst.map(|(measurement, ratio)| format!("{}: {ratio:.2}×.", name(measurement))).collect(),
        advice: "Suspect heat: compare with the clocks and temperatures over time, and check the airflow.".to_owned(),
        ..Finding::new(Kind::Drift, Severity::Warn, summary)
    };
    Some(about(&drifting.iter().map(|(measurement, _)| *measurement).collect_vec(), finding))
}

fn intermittent_finding(flickering: &[(&Measurement, &History)]) -> Option<Finding> {
    flickering.first()?;
    let reading = |(measurement, history): &(&Measurement, &History)| {
        let worst = history.worst.map(|worst| format!("; the worst value was {}", figure(worst))).unwrap_or_default();
        format!(
            "{}: {} failures and {} dips in {} cycles{worst}.",
            name(measurement),
            history.failures,
            history.dips,
            history.cycles
        )
    };
    let summary = format!(
        "{} failed, or lost a quarter or more, in some cycles of the soak and not in others.",
        counted(flickering.len(), "measurement")
    );
    let finding = Finding {
        evidence: flickering.iter().take(MAX_EVIDENCE).map(reading).collect(),
        advice: "Run `collbench monitor` beside the soak, to catch a link that retrains or a card that throttles."
            .to_owned(),
        ..Finding::new(Kind::Intermittent, Severity::Fail, summary)
    };
    Some(about(&flickering.iter().map(|(measurement, _)| *measurement).collect_vec(), finding))
}
