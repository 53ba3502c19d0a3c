//! What each device's own work says about it: against its rated figures, its siblings and itself.

mod factors;
mod missing;
mod rated;
mod siblings;

use itertools::Itertools;

use crate::catalog::Rating;
use crate::record::{Finding, GemmResults, Kind, Record, Severity, Suite};
use crate::stats::median;
use crate::units::{Rank, figure};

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
        .chain(together(record).or_else(|| together_on_some_cards(record)))
        .chain(factors::finding(record))
        .collect()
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
            "{}: {} TFLOP/s together, against {} at the cards' speed alone",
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

/// Cards that trail only while the others are busy. Their figures alone have cleared them of being slow.
fn together_on_some_cards(record: &Record) -> Option<Finding> {
    let products = record.gemms(Suite::Gemm);
    let (mut ranks, mut evidence) = (Vec::<Rank>::new(), Vec::new());
    for rank in 0..record.devices.len() {
        let is_slowed = |product: &&GemmResults| {
            let noise = product.cards.get(&rank).and_then(|card| card.error_of_median()).unwrap_or(0.0);
            product
                .together_share_of(rank)
                .is_some_and(|share| 1.0 - share >= TOGETHER_LOSS.max(siblings::SIGMAS * noise))
        };
        let shares =
            products.iter().filter(is_slowed).filter_map(|product| product.together_share_of(rank)).collect_vec();
        if let Some(share) = median(shares.iter().copied()).filter(|_| 2 * shares.len() > products.len()) {
            ranks.push(rank);
            evidence.push(format!("{}: {:.0}% of its speed alone", record.describe(rank), 100.0 * share));
        }
    }
    let cards = ranks.iter().map(|rank| record.describe(*rank)).reduce(|list, next| format!("{list}, {next}"))?;
    Some(Finding {
        ranks,
        evidence,
        advice:
            "Suspect the airflow or the power cable at that place. Run `collbench monitor` beside the suite to see \
                 whether the card's clock falls as its temperature rises."
                .to_owned(),
        ..Finding::new(
            Kind::SlowTogether,
            Severity::Warn,
            format!("GEMMs on {cards} slow down while all cards are busy."),
        )
    })
}

#[cfg(test)]
mod tests;
