//! Puts each of a burn's mismatches down to a card's compute, its memory, or a link and a direction.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::links::{self, Cause};
use crate::diagnose::{Context, MAX_EVIDENCE};
use crate::record::burn::{Burn, Checked, Mismatch};
use crate::record::{Finding, Kind, Severity};
use crate::topology::{Direction, Graph, LinkId, NodeKind, PartKind};
use crate::units::{Rank, counted, duration_in_words, named_ranks};
use crate::work::{End, Flow};

const SWAP_THE_CARD: &str = "Do not use this card. Check its power cables and its cooling, and burn it again in another \
                             slot. If the errors follow it, replace it.";
const RESEAT: &str = "Do not use this machine until the cause is found. Reseat the risers and cables of that link, and \
                      read its error counters with `sudo collbench doctor`. The host's own memory can spoil copies too.";

/// Where the data went wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Site {
    Compute(Rank),
    Memory(Rank),
    Route,
    AllReduce,
}

fn site_of(mismatch: &Mismatch, all: &[Mismatch]) -> Site {
    match mismatch.checked {
        Checked::Product { .. } => Site::Compute(mismatch.rank),
        Checked::Memory | Checked::Matrix | Checked::CopySource => Site::Memory(mismatch.rank),
        Checked::AllReduce => Site::AllReduce,
        Checked::Copy(Flow { from, .. }) => {
            // The copy was true to a source that was wrong already.
            let is_its_source = |other: &Mismatch| {
                let place =
                    |mismatch: &Mismatch| mismatch.difference.map(|difference| (difference.offset, difference.bits));
                let is_same_word =
                    place(other) == place(mismatch) || other.difference.is_some_and(|many| many.words > 1);
                other.checked == Checked::CopySource && End::Device(other.rank) == from && is_same_word
            };
            if all.iter().any(is_its_source) { Site::Memory(from.rank()) } else { Site::Route }
        }
    }
}

pub fn findings(context: &Context, burn: &Burn) -> Vec<Finding> {
    let mut by_site: BTreeMap<Site, Vec<&Mismatch>> = BTreeMap::new();
    for mismatch in &burn.mismatches {
        by_site.entry(site_of(mismatch, &burn.mismatches)).or_default().push(mismatch);
    }
    let mut findings = Vec::new();
    for (site, mismatches) in by_site {
        let times = counted(total(&mismatches) as usize, "check");
        match site {
            Site::Compute(rank) => {
                let summary =
                    format!("The compute of {} gave wrong products, in {times}.", context.record.describe(rank));
                findings.push(Finding { ranks: vec![rank], ..finding(summary, &mismatches, SWAP_THE_CARD) });
            }
            Site::Memory(rank) => {
                let summary = format!("The memory of {} gave wrong data, in {times}.", context.record.describe(rank));
                findings.push(Finding { ranks: vec![rank], ..finding(summary, &mismatches, SWAP_THE_CARD) });
            }
            Site::Route => findings.extend(of_routes(context, burn, &mismatches)),
            Site::AllReduce => findings.push(of_all_reduces(&mismatches)),
        }
    }
    findings
}

fn total(mismatches: &[&Mismatch]) -> u64 {
    mismatches.iter().map(|mismatch| mismatch.count).fold(0, u64::saturating_add)
}

fn finding(summary: String, mismatches: &[&Mismatch], advice: &str) -> Finding {
    Finding {
        evidence: mismatches.iter().take(MAX_EVIDENCE).map(|mismatch| in_words(mismatch)).collect(),
        advice: advice.to_owned(),
        ..Finding::new(Kind::WrongData, Severity::Fail, summary)
    }
}

fn in_words(mismatch: &Mismatch) -> String {
    let Mismatch { seconds, time, rank, checked, difference, detail, .. } = mismatch;
    let what = match checked {
        Checked::Product { dtype } => format!("a product in {dtype} on rank {rank}"),
        Checked::Memory => format!("a pattern on rank {rank}"),
        Checked::Matrix => format!("a product's stored matrix on rank {rank}"),
        Checked::CopySource => format!("the source of rank {rank}'s copies"),
        Checked::Copy(flow) => format!("a copy {flow}"),
        Checked::AllReduce => format!("an all-reduce's result on rank {rank}"),
    };
    let how = match difference {
        Some(first) => format!(
            "{} wrong, the first at byte {} in the bits {}",
            counted(first.words as usize, "word"),
            first.offset,
            first.bits
        ),
        None => detail.clone().unwrap_or_default(),
    };
    format!("After {} ({time}), {what}: {how}.", duration_in_words(*seconds))
}

fn of_routes(context: &Context, burn: &Burn, mismatches: &[&Mismatch]) -> Vec<Finding> {
    let mut errors: BTreeMap<Flow, u64> = BTreeMap::new();
    for (flow, count) in mismatches.iter().filter_map(|mismatch| Some((mismatch.checked.flow()?, mismatch.count))) {
        let sum = errors.entry(flow).or_default();
        *sum = sum.saturating_add(count);
    }
    let graph = &context.graph;
    let of_cause = |Cause { suspects, flows }: Cause| {
        let is_its_own = |mismatch: &&Mismatch| mismatch.checked.flow().is_some_and(|flow| flows.contains(&flow));
        let own = mismatches.iter().copied().filter(is_its_own).collect_vec();
        let route = match flows[..] {
            [flow] => flow.to_string(),
            _ => format!("along {} routes", flows.len()),
        };
        let (count, copies) = (total(&own), if total(&own) == 1 { "copy" } else { "copies" });
        let summary = match &suspects[..] {
            [] => format!("{count} {copies} {route} arrived wrong."),
            suspects => {
                let named = suspects.iter().map(|link| link_in_words(context, *link)).join("; or ");
                format!("{count} {copies} {route} arrived wrong. Suspect {named}.")
            }
        };
        let in_every_flow = |rank: &Rank| flows.iter().all(|flow| flow.ranks().contains(rank));
        let ranks = if suspects.is_empty() {
            flows[0].ranks().into_iter().filter(in_every_flow).sorted().dedup().collect()
        } else {
            suspects.iter().filter_map(|link| card_below(graph, *link)).sorted().dedup().collect()
        };
        Finding {
            ranks,
            pairs: flows.iter().map(|flow| flow.ranks()).filter(|[from, to]| from != to).collect(),
            links: suspects.iter().map(|link| graph.name(*link)).collect(),
            ..finding(summary, &own, RESEAT)
        }
    };
    links::causes(graph, burn, errors).into_iter().map(of_cause).collect()
}

fn card_below(graph: &Graph, link: LinkId) -> Option<Rank> {
    let is_card = matches!(graph.below(link).kind, NodeKind::Pci(PartKind::Gpu, _));
    graph.ranks_below(link).first().copied().filter(|_| is_card)
}

fn link_in_words(context: &Context, link: LinkId) -> String {
    let (graph, names) = (&context.graph, context.record.names());
    let name = graph.name(link);
    let place = match (name.below, card_below(graph, link)) {
        (None, _) => return format!("the {name}"),
        (_, Some(rank)) => format!("the link of {}", names.card(rank)),
        (Some(switch), None) => format!("the uplink of {}", names.switch(&graph.below(link).host, switch)),
    };
    format!("{place}, {} the CPU", if name.direction == Direction::Up { "towards" } else { "away from" })
}

/// An all-reduce passes its sums round all the cards, so where a wrong one arrives says little of where it arose.
fn of_all_reduces(mismatches: &[&Mismatch]) -> Finding {
    let ranks = mismatches.iter().map(|mismatch| mismatch.rank).sorted().dedup().collect_vec();
    let advice = "Do not use this machine until the cause is found. Follow any other finding of wrong data. Without \
                  one, `collbench pairs --duration 10m` narrows it down to pairs.";
    let summary = format!("An all-reduce gave {} a wrong result.", named_ranks(&ranks));
    Finding { ranks: if ranks.len() == 1 { ranks } else { Vec::new() }, ..finding(summary, mismatches, advice) }
}
