//! A model whose best card falls far short of the catalogue, which siblings alone would never show.

use itertools::Itertools;

use crate::catalog::Rating;
use crate::record::{Finding, Kind, Measurement, Origin, Record, Severity, Suite};
use crate::units::{Bytes, Rank, figure};
use crate::work::{DataType, Layout};

/// Of what a healthy card of the model is known to reach.
const SHARE_OF_REACHED: f64 = 0.75;
/// Of the rated peak, where nothing better is known. A healthy MI300X reaches about half of its own at best.
const SHARE_OF_PEAK: f64 = 0.3;
const SHARE_OF_BANDWIDTH: f64 = 0.5;
/// Smaller work is bound by latency, and cannot be held to a peak. The largest devices need the larger size.
const MIN_SIZE_FOR_REACHED: u64 = 2048;
const MIN_SIZE_FOR_PEAK: u64 = 4096;
const MIN_ARRAY: Bytes = Bytes::mib(64);

const CHECK_THE_CARDS: &str = "Check the power cap, clocks and temperatures under load (`collbench monitor`), that no \
                               other process uses the cards, and that the libraries' release supports this model.";

const SEARCH_LONGER: &str = "The search was cut off before it had tried every solution, so first repeat with a longer \
                             `--search`.";

/// The best result of a model at one kind of work, and why it may be low.
struct Shortfall {
    what: String,
    evidence: String,
    /// A choice of the user's that explains it.
    excuse: Option<&'static str>,
    /// A faster solution may exist. That excuses nothing, since the library's favourites were tried.
    search_was_cut_off: bool,
}

pub fn findings(record: &Record) -> Vec<Finding> {
    let rated = (0..record.devices.len()).filter_map(|rank| Some((record.rating(rank)?, rank)));
    let models = rated.into_group_map_by(|(rating, _)| &rating.name).into_values().sorted_by_key(|ranks| ranks[0].1);
    models.filter_map(|model| judge(record, model[0].0, model.iter().map(|(_, rank)| *rank).collect())).collect()
}

fn best<'a>(entries: impl Iterator<Item = &'a Measurement>) -> Option<(&'a Measurement, f64)> {
    entries.filter_map(|entry| Some((entry, entry.best_rate()?))).max_by(|a, b| a.1.total_cmp(&b.1))
}

fn judge(record: &Record, rating: &Rating, ranks: Vec<Rank>) -> Option<Finding> {
    let alone = |suite| record.suite(suite).filter(|entry| matches!(entry.ranks[..], [rank] if ranks.contains(&rank)));
    let gemms = rating.dense.keys().filter_map(|dtype| gemm_shortfall(record, rating, *dtype, alone(Suite::Gemm)));
    let shortfalls = gemms.chain(memory_shortfall(rating, alone(Suite::Memory))).collect_vec();
    if shortfalls.is_empty() {
        return None;
    }
    let measured = alone(Suite::Gemm).chain(alone(Suite::Memory)).filter(|entry| entry.rate().is_some());
    let unexplained = shortfalls.iter().any(|shortfall| shortfall.excuse.is_none());
    let whats = shortfalls.iter().map(|shortfall| &shortfall.what).join(", ");
    let summary = format!("The best {} reaches only {whats}.", rating.name);
    let longer = shortfalls.iter().any(|shortfall| shortfall.search_was_cut_off).then_some(SEARCH_LONGER);
    let advice = shortfalls.iter().map(|shortfall| shortfall.excuse.unwrap_or(CHECK_THE_CARDS));
    Some(Finding {
        ranks: measured.filter(|_| unexplained).map(|entry| entry.ranks[0]).sorted().dedup().collect(),
        advice: longer.into_iter().chain(advice).unique().join(" "),
        evidence: shortfalls.into_iter().map(|shortfall| shortfall.evidence).collect(),
        ..Finding::new(Kind::SlowCompute, if unexplained { Severity::Warn } else { Severity::Info }, summary)
    })
}

fn gemm_shortfall<'a>(
    record: &Record,
    rating: &Rating,
    dtype: DataType,
    entries: impl Iterator<Item = &'a Measurement>,
) -> Option<Shortfall> {
    let (peak, reached) = (rating.device_tflops(dtype)?, rating.device_reached(dtype));
    let (floor, least_size) = match reached {
        Some(reached) => (SHARE_OF_REACHED * reached, MIN_SIZE_FOR_REACHED),
        None => (SHARE_OF_PEAK * peak, MIN_SIZE_FOR_PEAK),
    };
    let large = entries.filter(|entry| {
        let spec = entry.gemm.as_ref().filter(|spec| spec.dtype == dtype);
        spec.is_some_and(|spec| spec.shape.m().min(spec.shape.n()).min(spec.shape.k()) >= least_size)
    });
    let (entry, value) = best(large).filter(|(_, value)| *value < floor)?;
    let spec = entry.gemm.as_ref()?;
    let excuse = if spec.layout != Layout::Tn {
        Some("Use the T/N layout: the others can pick small-tile kernels, which cost FP8 and INT8 a factor of 3 to 4.")
    } else if record.origin == Origin::Imported {
        Some("The tool may have timed only the library's first choice. `collbench run gemm` searches all solutions.")
    } else if spec.search_ms == 0 {
        Some("Only the library's first choice was timed. Leave out `--search 0`.")
    } else {
        None
    };
    let known = reached.map(|reached| {
        let how = rating.reached_by.as_ref().map(|how| format!(" ({how})")).unwrap_or_default();
        format!("; a healthy card reaches {}{how}", figure(reached))
    });
    Some(Shortfall {
        what: format!("{:.0}% of its rated {} peak", 100.0 * value / peak, dtype.in_words()),
        evidence: format!("{spec}: {} TFLOP/s of a rated {}{}", figure(value), figure(peak), known.unwrap_or_default()),
        excuse,
        search_was_cut_off: entry.search_was_cut_off(),
    })
}

fn memory_shortfall<'a>(rating: &Rating, entries: impl Iterator<Item = &'a Measurement>) -> Option<Shortfall> {
    let large = entries.filter(|entry| entry.memory.as_ref().is_some_and(|spec| spec.bytes >= MIN_ARRAY));
    let rated = rating.device_gbps();
    let (entry, value) = best(large).filter(|(_, value)| *value < SHARE_OF_BANDWIDTH * rated)?;
    Some(Shortfall {
        what: format!("{:.0}% of its rated memory bandwidth", 100.0 * value / rated),
        evidence: format!("{}: {} GB/s of a rated {}", entry.memory.as_ref()?, figure(value), figure(rated)),
        excuse: None,
        search_was_cut_off: false,
    })
}
