//! What each device's own work says about it: against its rated figures, its siblings and itself.

mod factors;
mod missing;
mod rated;
mod siblings;

use itertools::Itertools;

use crate::catalog::Rating;
use crate::record::{Finding, Kind, Measurement, Record, Severity, Suite};
use crate::stats::median;
use crate::units::figure;

/// Cards that run together may lose this share of their speed alone, since they warm each other.
const TOGETHER_LOSS: f64 = 0.10;

/// Sets each local measurement's `expected` to its rated figure, and keeps the catalogue's entries in the record.
pub fn expect(record: &mut Record) {
    let ratings: Vec<Option<Rating>> = (0..record.devices.len()).map(|rank| record.rating(rank).cloned()).collect();
    for measurement in record.measurements.iter_mut().filter(|entry| entry.gemm.is_some() || entry.memory.is_some()) {
        let rated = |rank: &usize| {
            let rating = ratings.get(*rank)?.as_ref()?;
            measurement.gemm.as_ref().map_or(Some(rating.device_gbps()), |spec| rating.device_tflops(spec.dtype))
        };
        measurement.expected = measurement.ranks.iter().map(rated).sum();
    }
    for rating in ratings.into_iter().flatten() {
        if !record.catalog.0.contains(&rating) {
            record.catalog.0.push(rating);
        }
    }
}

pub fn findings(record: &Record) -> Vec<Finding> {
    // Ranks that share cores are not separate parts, and their figures say more about the scheduler.
    let trailing = if record.crowded { Vec::new() } else { siblings::findings(record) };
    trailing
        .into_iter()
        .chain(rated::findings(record))
        .chain(missing::finding(record))
        .chain(together(record))
        .chain(factors::finding(record))
        .collect()
}

/// The best that a measurement showed in any pass.
fn best_pass(measurement: &Measurement) -> Option<f64> {
    measurement.rate().and(measurement.best())
}

/// A CPU's cores share caches and a power budget by design, so only cards are judged.
fn together(record: &Record) -> Option<Finding> {
    let products = record.gemms(Suite::Gemm);
    let shares = products.iter().filter_map(|product| Some((product, product.together_share()?))).collect_vec();
    let share = median(shares.iter().map(|(_, share)| *share))?;
    let noise = median(products.iter().filter_map(|product| product.together?.error_of_median())).unwrap_or(0.0);
    if record.on_cpus() || 1.0 - share < TOGETHER_LOSS.max(siblings::SIGMAS * noise) {
        return None;
    }
    let summary = format!("With all cards busy, GEMMs run at {:.0}% of the cards' speed alone.", 100.0 * share);
    let evidence = shares.iter().filter_map(|(product, share)| {
        let total = product.together?.rate()?;
        Some(format!(
            "{}: {} TFLOP/s together, {} as a sum alone",
            product.name(),
            figure(total),
            figure(total / share)
        ))
    });
    Some(Finding {
        evidence: evidence.collect(),
        advice: "Suspect what the cards share: airflow, the power supplies, or a power cap. Run `collbench monitor` \
                 beside the suite to see whether clocks fall as temperatures or power rise."
            .to_owned(),
        ..Finding::new(Kind::SlowTogether, Severity::Warn, summary)
    })
}

#[cfg(test)]
mod tests;
