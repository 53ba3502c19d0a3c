//! Slow cells of the matrices, folded into the fewest causes.

mod cells;
mod cover;
mod levels;
mod noise;
mod remedy;
mod suspects;
mod words;

use itertools::Itertools;

pub use cells::{healthy_level, is_large};

use self::cells::Cells;
use self::noise::Noise;
use self::words::FindingWriter;
use super::{Blamed, Context, FAILING_LOSS, MAX_EVIDENCE, cited};
use crate::record::{Finding, Kind, Measurement, Severity, Suite};
use crate::stats::median;
use crate::topology::PathClass;
use crate::units::{figure, rank_list};

/// In order of trust: the first that a record has speaks for the links.
const BANDWIDTH_MATRICES: [Suite; 5] = [Suite::P2p, Suite::P2pKernel, Suite::P2pPull, Suite::P2pBidir, Suite::Pairs];
/// A machine whose best paths lose this much is slow everywhere.
const UNIFORM_LOSS: f64 = 0.20;

fn first_matrix(context: &Context) -> Option<Suite> {
    BANDWIDTH_MATRICES.into_iter().find(|suite| context.record.suite(*suite).any(|cell| cell.value.is_some()))
}

/// Two-way figures are bimodal on some healthy machines, and on CPUs a second matrix adds only more noise.
fn is_judged(context: &Context, suite: Suite) -> bool {
    let is_second = BANDWIDTH_MATRICES.contains(&suite) && suite != Suite::P2pBidir && !context.record.on_cpus();
    Some(suite) == first_matrix(context) || is_second || suite == Suite::HostCopy
}

pub fn suspects<'a>(context: &Context<'a>, suite: Suite) -> Vec<&'a Measurement> {
    let cells = if is_judged(context, suite) { Cells::of(context, suite).cells } else { Vec::new() };
    cells.into_iter().filter(|cell| cell.is_slow()).map(|cell| cell.measurement).collect()
}

/// What the most trusted matrix and the host copies show.
pub fn findings(context: &Context) -> Vec<Finding> {
    let host_copies = Cells::of(context, Suite::HostCopy);
    let mut findings = Vec::new();
    if let Some(matrix) = first_matrix(context).map(|suite| Cells::of(context, suite)) {
        findings.extend(localise(context, &matrix, Some(&host_copies)));
        findings.extend(
            [slow_everywhere(context, &matrix), noisy(context, &matrix), inferred_groups(context, &matrix)]
                .into_iter()
                .flatten(),
        );
    }
    for mut finding in localise(context, &host_copies, None) {
        let same_link = |other: &&mut Finding| {
            other
                .links
                .iter()
                .any(|a| finding.links.iter().any(|b| (a.below, &a.host, &a.part) == (b.below, &b.host, &b.part)))
        };
        match findings.iter_mut().find(same_link) {
            // Paths that another link already holds back show less of the loss than host copies do.
            Some(other) if finding.severity > other.severity => {
                other.severity = finding.severity;
                other.evidence.push(finding.summary);
            }
            Some(_) => {}
            None => {
                finding.advice +=
                    " A card far from its rank's memory is slow in the same way, so check the NUMA binding too.";
                findings.push(finding);
            }
        }
    }
    findings
}

/// What the other matrices show beyond what has been `blamed`.
pub fn further_findings(context: &Context, blamed: &mut Blamed) -> Vec<Finding> {
    let others = BANDWIDTH_MATRICES
        .into_iter()
        .filter(|suite| Some(*suite) != first_matrix(context) && is_judged(context, *suite));
    let mut findings = Vec::new();
    for suite in others {
        let mut new = localise(context, &Cells::of(context, suite), None);
        new.retain(|finding| !blamed.covers_most_of(&finding.pairs));
        for finding in new.iter_mut().filter(|_| suite == Suite::Pairs) {
            finding.kind = Kind::SlowCollective;
            finding.evidence.push("Plain copies on the same paths are fine.".to_owned());
        }
        blamed.add(&new);
        findings.extend(new);
    }
    findings
}

fn localise(context: &Context, matrix: &Cells, host_copies: Option<&Cells>) -> Vec<Finding> {
    let (causes, leftover) = cover::causes(context, matrix, host_copies);
    let writer = FindingWriter::new(context, matrix);
    let mut findings =
        causes.iter().filter_map(|cause| writer.cause(cause)).chain(writer.lone_pairs(&leftover)).collect_vec();
    // On shared cores it takes every further pass to tell a slow path from the scheduler, and this run may lack some.
    if context.record.crowded && !context.record.missing.is_empty() {
        findings.iter_mut().for_each(|finding| finding.severity = finding.severity.min(Severity::Warn));
    }
    findings
}

/// Peers alone would miss this, so it takes the expected values.
fn slow_everywhere(context: &Context, matrix: &Cells) -> Option<Finding> {
    let is_modelled_well =
        matches!(matrix.suite, Suite::P2p | Suite::P2pBidir) && is_large(matrix.cells.first()?.measurement);
    let efficiency = matrix.efficiency.filter(|efficiency| is_modelled_well && *efficiency <= 1.0 - UNIFORM_LOSS)?;
    let speed = median(matrix.cells.iter().map(|cell| cell.value))?;
    let expected = median(matrix.cells.iter().filter_map(|cell| cell.expected))?;
    let summary = format!(
        "Every path is slow: typically {} GB/s, against {} expected. Even the best reach only {efficiency:.2}×.",
        figure(speed),
        figure(expected)
    );
    let host_shares = context.record.suite(Suite::HostCopy).filter_map(|copy| Some(copy.value? / copy.expected?));
    let by_host_copies = median(host_shares).map(|share| match share > 1.0 - UNIFORM_LOSS {
        true => format!(
            "Host copies reach {share:.2}× of what is expected, so the links are sound and the peer path is at fault."
        ),
        false => format!("Host copies reach only {share:.2}× too, which points at the links' speed or payload size."),
    });
    let platform = context.record.platform.iter().filter(|finding| finding.is_alarm());
    let severity = if 1.0 - efficiency >= FAILING_LOSS { Severity::Fail } else { Severity::Warn };
    Some(Finding {
        pairs: matrix.cells.iter().map(|cell| [cell.from, cell.to]).sorted().collect(),
        evidence: by_host_copies.into_iter().chain(platform.map(cited)).collect(),
        advice: "Suspect what all cards share: the slots' PCIe generation in the BIOS, the payload size, ACS or the IOMMU. Run \
                 `collbench doctor` as root, and `collbench p2p-kernel` to see whether the copy engine is the limit."
            .to_owned(),
        ..Finding::new(Kind::SlowEverywhere, severity, summary)
    })
}

fn noisy(context: &Context, matrix: &Cells) -> Option<Finding> {
    let sigma = median(matrix.cells.iter().map(|cell| cell.sigma))?;
    let least_visible = |sigma: f64| 1.0 - (-Noise::SIGMAS * sigma).exp();
    let is_noisy = |sigma: f64| least_visible(sigma) > FAILING_LOSS;
    if !(is_noisy(matrix.scatter) || (context.record.crowded && is_noisy(sigma))) {
        return None;
    }
    let (cause, advice) = match context.record.crowded {
        true => (
            "The ranks share cores, so the figures say more about the scheduler than about any path.",
            "Run one rank for each core, or use the GPUs.",
        ),
        false => (
            "The figures scatter widely.",
            "Stop whatever else is using the machine, and run again; a larger --size helps too.",
        ),
    };
    let summary = format!(
        "{cause} Nothing can be concluded about losses below {:.0}%.",
        100.0 * least_visible(sigma).max(FAILING_LOSS)
    );
    Some(Finding {
        evidence: vec![format!("Cells of `{}` scatter by {:.0}%.", matrix.suite, 100.0 * matrix.scatter)],
        advice: advice.to_owned(),
        ..Finding::new(Kind::Noisy, Severity::Warn, summary)
    })
}

fn inferred_groups(context: &Context, matrix: &Cells) -> Option<Finding> {
    let is_unmapped = !context.record.on_cpus() && matrix.cells.iter().all(|cell| cell.class == PathClass::Unknown);
    let groups = levels::groups(&matrix.cells, context.graph.ranks()).filter(|_| is_unmapped)?;
    let (joined, lone): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.len() > 1);
    // A card that stands alone because it is slow, or has no figure, has a finding of its own.
    let is_explained = |card: &&Vec<_>| {
        let mut own = matrix.cells.iter().filter(|cell| card.contains(&cell.from)).peekable();
        own.peek().is_none() || own.any(|cell| cell.is_slow())
    };
    if joined.len() < 2 && lone.iter().all(is_explained) {
        return None;
    }
    let (slowest, fastest) = matrix.cells.iter().map(|cell| cell.reference).minmax().into_option()?;
    let more = if joined.len() > MAX_EVIDENCE {
        format!(" and {} more groups", joined.len() - MAX_EVIDENCE)
    } else {
        String::new()
    };
    let summary = format!(
        "The matrix has tiers: paths are fastest within {}{more}, and others go down to {:.2}× of that. This is taken to be \
         by design, but slow cards or links can look the same.",
        joined.iter().take(MAX_EVIDENCE).map(|group| format!("[{}]", rank_list(group))).join(" "),
        slowest / fastest
    );
    Some(Finding {
        advice: "Give the machine's topology with --topology, to have the tiers checked too.".to_owned(),
        ..Finding::new(Kind::Tiers, Severity::Info, summary)
    })
}
