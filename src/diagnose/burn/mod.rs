//! What a burn-in shows: wrong data, cards that had to stop or fell behind, and load that could not run.

mod links;
mod mismatches;

use itertools::Itertools;

use super::telemetry::COOL;
use super::{Context, MAX_EVIDENCE};
use crate::known_causes;
use crate::record::burn::{Burn, CardBurn, Checked, LinkExposure, StopReason, Throughput};
use crate::record::{Cause, Finding, Kind, Record, Severity, Suite};
use crate::stats::median;
use crate::thresholds::burn::{LEAST_MEMORY_SHARE, WARM_LOSS};
use crate::thresholds::gap::{FAILING_LOSS, WARNING_LOSS};
use crate::topology::{Direction, LinkName};
use crate::units::{duration_in_words, figure, named_ranks};
use crate::work::DataType;

/// The findings, and what the copies say of each link.
pub fn findings(context: &Context) -> (Vec<Finding>, Vec<LinkExposure>) {
    let record = context.record;
    let Some(burn) = record.burn.as_deref() else { return Default::default() };
    let mut findings = mismatches::findings(context, burn);
    let exposures = links::exposures(context, burn, &findings);
    findings.extend(burn.cards.iter().filter_map(|card| too_hot(record, card)));
    // A CPU's speed follows whatever else its host is doing.
    if !record.on_cpus() {
        let kept = burn.cards.iter().filter(|card| burn.has_kept(card));
        findings.extend(kept.filter_map(|card| behind_its_siblings(record, burn, card)));
        findings.extend(narrow_links(record));
        findings.extend(slower_when_warm(burn, &findings));
        findings.extend(without_temperatures(record, burn));
    }
    findings.extend(
        [unreached_peers(burn), missing_products(burn), uncovered_memory(burn), reduced_load(record, burn)]
            .into_iter()
            .flatten(),
    );
    findings.iter_mut().for_each(|finding| finding.suite = Some(Suite::Burn));
    (findings, exposures)
}

fn too_hot(record: &Record, card: &CardBurn) -> Option<Finding> {
    card.stopped.filter(|reason| *reason == StopReason::TooHot)?;
    let highest = record.trace_of(card.rank).and_then(|trace| trace.highest_temperature());
    let summary = format!(
        "The card of {} reached its critical temperature, so its load was stopped after {}.",
        record.describe(card.rank),
        duration_in_words(card.seconds)
    );
    Some(Finding {
        ranks: vec![card.rank],
        evidence: highest.map(|degrees| format!("Its highest temperature was {degrees} °C.")).into_iter().collect(),
        advice: COOL.to_owned(),
        ..Finding::new(Kind::Hot, Severity::Fail, summary)
    })
}

fn behind_its_siblings(record: &Record, burn: &Burn, card: &CardBurn) -> Option<Finding> {
    let model = |card: &CardBurn| &record.devices[card.rank].details.model;
    let siblings = burn
        .cards
        .iter()
        .filter(|other| other.rank != card.rank && burn.has_kept(other) && model(other) == model(card))
        .collect_vec();
    let figures = |(dtype, own): (&DataType, &Throughput)| {
        let usual = median(siblings.iter().filter_map(|other| Some(other.throughput.get(dtype)?.warm())))?;
        Some((*dtype, own.warm(), usual))
    };
    let figures = card.throughput.iter().filter_map(figures).collect_vec();
    let &(_, own, usual) = figures.iter().min_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)))?;
    let loss = 1.0 - own / usual;
    let line = |(dtype, own, usual): &(DataType, f64, f64)| {
        format!("{dtype}: {} TFLOP/s, against {}.", figure(*own), figure(*usual))
    };
    let summary = format!(
        "When warm, {} multiplies at {:.2}× of the other cards' speed.",
        record.describe(card.rank),
        own / usual
    );
    (loss >= WARNING_LOSS).then(|| Finding {
        ranks: vec![card.rank],
        evidence: figures.iter().map(line).collect(),
        advice: format!("Compare its temperature, power and clock with the others'. {COOL}"),
        ..Finding::new(Kind::SlowCompute, if loss >= FAILING_LOSS { Severity::Fail } else { Severity::Warn }, summary)
    })
}

/// Of the cards that have no finding of their own.
fn slower_when_warm(burn: &Burn, earlier: &[Finding]) -> Option<Finding> {
    let is_named = |card: &&CardBurn| {
        earlier.iter().any(|finding| finding.kind != Kind::WrongData && finding.ranks == [card.rank])
    };
    let kept = |card: &CardBurn| median(card.throughput.values().map(|throughput| throughput.warm() / throughput.cold));
    let cards = burn
        .cards
        .iter()
        .filter(|card| burn.has_kept(card) && !is_named(card))
        .filter_map(|card| Some((card.rank, kept(card)?)));
    let (ranks, shares): (Vec<_>, Vec<_>) = cards.filter(|(_, share)| 1.0 - share >= WARM_LOSS).unzip();
    let summary = format!(
        "When warm, {} kept only {:.2}× of the speed at the start of the burn.",
        named_ranks(&ranks),
        median(shares.iter().copied())?
    );
    Some(Finding {
        evidence: ranks
            .iter()
            .zip(&shares)
            .take(MAX_EVIDENCE)
            .map(|(rank, share)| format!("Rank {rank}: {share:.2}×."))
            .collect(),
        ranks: if ranks.len() < burn.cards.len() { ranks } else { Vec::new() },
        advice: COOL.to_owned(),
        ..Finding::new(Kind::Drift, Severity::Warn, summary)
    })
}

fn without_temperatures(record: &Record, burn: &Burn) -> Option<Finding> {
    let is_unwatched =
        |card: &&CardBurn| record.trace_of(card.rank).and_then(|trace| trace.highest_temperature()).is_none();
    let ranks =
        burn.cards.iter().filter(|card| card.seconds > 0.0).filter(is_unwatched).map(|card| card.rank).collect_vec();
    let summary = format!(
        "No temperature could be read of {}, so the burn could not have stopped for heat.",
        named_ranks(&ranks)
    );
    (!ranks.is_empty()).then(|| Finding {
        advice: "Check that `collbench monitor` shows the cards' sensors. A container needs /sys, or NVIDIA's NVML."
            .to_owned(),
        ..Finding::new(Kind::Unchecked, Severity::Info, summary)
    })
}

fn unreached_peers(burn: &Burn) -> Option<Finding> {
    let omissions = burn.cards.iter().flat_map(|card| &card.omissions);
    let omitted = omissions.filter_map(|omission| Some((omission.checked.flow()?, omission))).collect_vec();
    let (kind, advice) = match omitted.first()?.1.cause {
        Some(Cause::NoPeerAccess) => (Kind::NoPeerAccess, "`collbench p2p` and `sudo collbench doctor` show why."),
        Some(Cause::Ipc) => (Kind::IpcFailure, known_causes::IPC.advice),
        _ => (Kind::Unchecked, "`collbench p2p` shows whether these copies work alone."),
    };
    let summary = format!("{} of the burn's {} routes could not be copied along.", omitted.len(), burn.copies.len());
    Some(Finding {
        pairs: omitted.iter().map(|(flow, _)| flow.ranks()).sorted().collect(),
        evidence: omitted.iter().map(|(_, omission)| omission.reason.clone()).unique().take(MAX_EVIDENCE).collect(),
        advice: advice.to_owned(),
        ..Finding::new(kind, Severity::Warn, summary)
    })
}

/// A card may lack a type. One that multiplied nothing was not under load.
fn missing_products(burn: &Burn) -> Option<Finding> {
    let omissions = burn.cards.iter().flat_map(|card| &card.omissions);
    let omitted = omissions.filter(|omission| matches!(omission.checked, Checked::Product { .. }));
    let reasons = omitted.map(|omission| omission.reason.clone()).unique().take(MAX_EVIDENCE).collect_vec();
    let is_idle = burn.cards.iter().any(|card| card.products == 0 && card.seconds > 0.0);
    let (severity, summary) = match is_idle {
        true => (Severity::Warn, "Some cards multiplied nothing, so they were not under the burn's full load."),
        false => (Severity::Info, "The burn left out some types of product."),
    };
    (!reasons.is_empty()).then(|| Finding {
        evidence: reasons,
        advice: "--dtype and --shape choose other products.".to_owned(),
        ..Finding::new(Kind::MissingType, severity, summary)
    })
}

fn uncovered_memory(burn: &Burn) -> Option<Finding> {
    let is_short = |card: &&CardBurn| card.seconds >= burn.planned_seconds && card.memory_share < LEAST_MEMORY_SHARE;
    let short = burn.cards.iter().filter(|_| burn.sweeps_all_memory).filter(is_short).collect_vec();
    let least = short.iter().map(|card| card.memory_share).reduce(f64::min)?;
    let ranks = named_ranks(&short.iter().map(|card| card.rank).collect_vec());
    let summary = format!("The patterns covered only {:.0}% of the free memory of {ranks}.", 100.0 * least);
    Some(Finding {
        advice: "The products and the messages took the rest. Give a smaller --shape or --size.".to_owned(),
        ..Finding::new(Kind::Unchecked, Severity::Warn, summary)
    })
}

fn reduced_load(record: &Record, burn: &Burn) -> Option<Finding> {
    let mut left_out = burn.left_out.clone();
    let failed_steps = record.incidents.iter().any(|incident| incident.suite == Some(Suite::Burn));
    let has_none = burn.cards.len() > 1 && burn.cards.iter().all(|card| card.all_reduces == 0);
    left_out.extend((failed_steps && has_none && left_out.is_empty()).then(|| "all-reduces, which failed".to_owned()));
    let summary = format!("This was less than the full load. It left out {}.", left_out.join("; "));
    (!left_out.is_empty()).then(|| Finding {
        advice: "Only the full load can meet an acceptance file's `burn` section.".to_owned(),
        ..Finding::new(Kind::Unchecked, Severity::Info, summary)
    })
}

/// Links that the topology shows with too few lanes at full speed, and that no platform check has named.
fn narrow_links(record: &Record) -> Vec<Finding> {
    let has_been_checked = record.platform.iter().any(|finding| finding.kind == Kind::LinkDegraded);
    let mut findings = Vec::new();
    for host in record.topology.hosts.iter().filter(|_| !has_been_checked) {
        for part in host.parts().into_iter().filter(|part| !part.gpus().is_empty()) {
            if part.trained.generation != part.link.generation || !part.trained.is_narrower_than(part.link) {
                continue;
            }
            let host = (record.topology.hosts.len() > 1).then(|| host.name.clone());
            let links = vec![LinkName { host, ..LinkName::pcie(part.bus_id, Direction::Both) }];
            let ranks = record.topology.ranks_under(&links, &record.device_ids());
            let summary =
                format!("The link of {} has trained to {} instead of {}.", part.bus_id, part.trained, part.link);
            findings.extend(ranks.iter().any(|rank| !record.excluded.contains(rank)).then(|| Finding {
                ranks: ranks.clone(),
                links,
                advice: "Reseat its riser and cables, and check it with `sudo collbench doctor`.".to_owned(),
                ..Finding::new(Kind::LinkDegraded, Severity::Fail, summary)
            }));
        }
    }
    findings
}
