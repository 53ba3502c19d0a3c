//! Causes and leftover slow cells, as findings that a person can act on.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::cells::{Cell, Cells};
use super::cover::Cause;
use super::remedy::{advice, blame};
use super::suspects::Part;
use crate::diagnose::{Context, FAILING_LOSS, MAX_EVIDENCE};
use crate::record::{Finding, Kind, Origin, Severity, Suite};
use crate::stats::median;
use crate::topology::{Direction, LinkId, LinkName, PathClass};
use crate::units::{Rank, counted, figure};

/// A cell with no others to back it must lose this much, by this many times its noise. The widest gap between two
/// directions in public logs of healthy machines is 11.6%.
const LONE_LOSS: f64 = 0.15;
const LONE_SIGMAS: f64 = 4.0;
const MIN_BACKING_CELLS: usize = 3;
/// More slow pairs than this, with no link in common, are one finding.
const MAX_LONE_FINDINGS: usize = 6;
/// Above this noise, a cell that was measured only once proves nothing.
const NOISE_TOO_HIGH_FOR_ONE_PASS: f64 = 0.05;

/// Two directions that differ by more than this are told apart.
const UNEQUAL_LOSSES: f64 = 0.1;
const SLOWEST_SECOND_SOCKET: f64 = 0.65;

pub struct FindingWriter<'a> {
    context: &'a Context<'a>,
    matrix: &'a Cells<'a>,
    by_pair: HashMap<[Rank; 2], &'a Cell<'a>>,
}

/// What a set of slow cells comes to, on the paths where the loss shows best.
struct Loss {
    speed: f64,
    reference: f64,
}

impl Loss {
    fn of(cells: &[&Cell]) -> Option<Self> {
        let highest = cells.iter().map(|cell| cell.reference).reduce(f64::max)?;
        let clearest = cells.iter().filter(|cell| cell.reference > 0.93 * highest);
        Some(Self {
            speed: median(clearest.clone().map(|cell| cell.value))?,
            reference: median(clearest.map(|cell| cell.reference))?,
        })
    }

    fn share(&self) -> f64 {
        self.speed / self.reference
    }
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} GB/s, against {} expected ({:.2}×)", figure(self.speed), figure(self.reference), self.share())
    }
}

impl<'a> FindingWriter<'a> {
    pub fn new(context: &'a Context<'a>, matrix: &'a Cells<'a>) -> Self {
        let slow: BTreeSet<_> = matrix.cells.iter().filter(|cell| cell.is_slow()).map(Cell::unordered).collect();
        let cells = matrix.cells.iter().filter(|cell| slow.contains(&cell.unordered()));
        Self { context, matrix, by_pair: cells.map(|cell| ([cell.from, cell.to], cell)).collect() }
    }

    fn cells(&self, indices: &[usize]) -> Vec<&'a Cell<'a>> {
        indices.iter().map(|index| &self.matrix.cells[*index]).collect()
    }

    pub fn cause(&self, cause: &Cause) -> Option<Finding> {
        let (one_way, other_way) = (self.cells(&cause.cells), self.cells(&cause.opposite_cells));
        let cells = [&one_way[..], &other_way].concat();
        if cells.len() < MIN_BACKING_CELLS && !cells.iter().any(|cell| cell.loses(LONE_LOSS, LONE_SIGMAS)) {
            return None;
        }
        let (outwards, inwards, first) = (Loss::of(&one_way)?, Loss::of(&other_way), cause.suspects.first()?);
        let loss = inwards.as_ref().filter(|inwards| inwards.share() < outwards.share()).unwrap_or(&outwards);
        let traffic = match self.matrix.suite {
            Suite::P2p => "Everything".to_owned(),
            Suite::HostCopy => "Every host copy".to_owned(),
            suite => format!("Every `{suite}` cell"),
        };
        let place = &first.place;
        let (what, contrast) = match first.name.direction {
            Direction::Up => (format!("that leaves {place}"), " Traffic into it is fine."),
            Direction::Down => (format!("that goes into {place}"), " Traffic out of it is fine."),
            Direction::Both => (format!("to or from {place}"), ""),
        };
        let what = if first.part == Part::Fabric { format!("that crosses the {}", first.name) } else { what };
        let contrast = if first.part == Part::Fabric || self.matrix.suite == Suite::HostCopy { "" } else { contrast };
        let suspects = cause.suspects.iter().map(|suspect| blame(suspect, first)).join(", or ");
        let summary = match inwards
            .as_ref()
            .filter(|inwards| (inwards.share() / outwards.share()).ln().abs() > UNEQUAL_LOSSES)
        {
            Some(inwards) => format!(
                "{traffic} that leaves {place} runs at {outwards}, and what goes in at {inwards}. Suspect {suspects}."
            ),
            None => format!("{traffic} {what} runs at {loss}.{contrast} Suspect {suspects}."),
        };
        let kind = if first.name.direction == Direction::Both { Kind::SlowPath } else { Kind::Asymmetry };

        let mut finding = self.finding(kind, summary, &cells, loss)?;
        finding.evidence.splice(0..0, cause.evidence.iter().cloned());
        let cards =
            cause.suspects.iter().filter(|suspect| matches!(suspect.part, Part::Card | Part::Host | Part::Group));
        finding.ranks = cards.flat_map(|suspect| suspect.ranks.clone()).sorted().dedup().collect();
        finding.links = cause.suspects.iter().map(|suspect| suspect.name.clone()).collect();
        finding.advice =
            cause.suspects.iter().map(|suspect| advice(suspect.part, self.context.record.on_cpus())).unique().join(" ");
        // Without a topology, a group that is only somewhat slow may be a second socket.
        if cause.suspects.iter().all(|suspect| suspect.part == Part::Group)
            && kind == Kind::SlowPath
            && loss.share() > SLOWEST_SECOND_SOCKET
        {
            finding.severity = finding.severity.min(Severity::Warn);
        }
        Some(finding)
    }

    /// Slow cells whose links all carry other cells at full speed.
    pub fn lone_pairs(&self, leftover: &[usize]) -> Vec<Finding> {
        let cells =
            self.cells(leftover).into_iter().filter(|cell| cell.from != cell.to && cell.loses(LONE_LOSS, LONE_SIGMAS));
        let pairs = cells.into_group_map_by(|cell| cell.unordered());
        let pairs = pairs.into_iter().sorted_by_key(|(pair, _)| *pair).map(|(_, cells)| cells).collect_vec();
        let mut findings = Vec::new();
        let mut lone = Vec::new();
        let by_switch = pairs.into_iter().into_group_map_by(|cells| self.own_switch(cells[0]));
        for (uplink, pairs) in by_switch.into_iter().sorted_by_key(|(uplink, _)| *uplink) {
            match uplink.filter(|_| pairs.len() > 1) {
                Some(uplink) => findings.extend(self.within_switch(uplink, &pairs.concat())),
                None => lone.extend(pairs),
            }
        }
        if lone.len() > MAX_LONE_FINDINGS {
            findings.extend(self.scattered(&lone.concat()));
        } else {
            findings.extend(lone.iter().filter_map(|cells| self.lone_pair(cells)));
        }
        findings
    }

    /// The uplink of the switch that holds both of a cell's cards.
    fn own_switch(&self, cell: &Cell) -> Option<LinkId> {
        self.context
            .graph
            .memory_route(cell.from, Direction::Up)
            .get(1)
            .copied()
            .filter(|_| cell.class == PathClass::Pix)
    }

    fn within_switch(&self, uplink: LinkId, cells: &[&Cell]) -> Option<Finding> {
        let (loss, graph) = (Loss::of(cells)?, &self.context.graph);
        let summary = format!(
            "Traffic between the cards of {} runs at {loss}, although their links carry other traffic at full speed. Suspect the switch.",
            graph.below(uplink).kind
        );
        Some(Finding {
            links: vec![LinkName { direction: Direction::Both, ..graph.name(uplink) }],
            advice:
                "Check it for ACS redirect with `sudo collbench doctor`, and compare its firmware with the others'."
                    .to_owned(),
            ..self.finding(Kind::SlowPath, summary, cells, &loss)?
        })
    }

    fn lone_pair(&self, cells: &[&Cell]) -> Option<Finding> {
        let (loss, cell) = (Loss::of(cells)?, cells[0]);
        let (from, to) = (self.context.record.describe(cell.from), self.context.record.describe(cell.to));
        let (kind, path) = match cells.len() == 1 && self.matrix.suite.is_directed() {
            true => (Kind::Asymmetry, format!("from {from} to {to}")),
            false => (Kind::SlowPath, format!("between {from} and {to}")),
        };
        let summary = format!(
            "The `{}` path {path} is slow, at {loss}. Its links carry other pairs at full speed.",
            self.matrix.suite
        );
        let mut finding = self.finding(kind, summary, cells, &loss)?;
        finding.advice =
            "Measure it again. If it stays, suspect routing in the switch or the root complex rather than a link: \
                          compare with `p2p-pull` and `p2p-kernel`, and move one of the two cards to another slot."
                .to_owned();
        // Single cells dip on healthy machines, and a log cannot be asked again.
        if finding.severity == Severity::Warn && cells.iter().all(|cell| cell.measurement.passes.is_empty()) {
            finding.severity = Severity::Info;
        }
        Some(finding)
    }

    fn scattered(&self, cells: &[&Cell]) -> Option<Finding> {
        let loss = Loss::of(cells)?;
        let is_mirrored = |cell: &&Cell| self.by_pair.get(&[cell.to, cell.from]).is_none_or(|back| back.is_slow());
        let kind = if cells.iter().all(is_mirrored) { Kind::SlowPath } else { Kind::Asymmetry };
        let summary = format!(
            "{} `{}` cells are slow, typically at {loss}. No link explains them, so the cause is inconclusive.",
            cells.len(),
            self.matrix.suite
        );
        let advice =
            "Make sure that nothing else was using the machine, run `collbench doctor` as root, and measure again.";
        Some(Finding { advice: advice.to_owned(), ..self.finding(kind, summary, cells, &loss)? })
    }

    fn finding(&self, kind: Kind, summary: String, cells: &[&Cell], loss: &Loss) -> Option<Finding> {
        let repeated = cells.iter().filter(|cell| cell.measurement.passes.len() > 1).count();
        let is_confirmed = self.context.record.origin == Origin::Imported || 2 * repeated >= cells.len();
        let noise = median(cells.iter().map(|cell| cell.sigma))?;
        if !is_confirmed && noise > NOISE_TOO_HIGH_FOR_ONE_PASS {
            return None;
        }
        let severity = if is_confirmed && 1.0 - loss.share() >= FAILING_LOSS { Severity::Fail } else { Severity::Warn };
        let slowest = cells.iter().k_smallest_by(MAX_EVIDENCE / 3, |a, b| a.ratio().total_cmp(&b.ratio()));
        let count = format!(
            "{} in `{}`, {repeated} of them measured again; the run's noise is {:.1}%.",
            counted(cells.len(), "slow cell"),
            self.matrix.suite,
            100.0 * noise
        );
        let is_directed = self.matrix.suite.is_directed();
        let pairs = cells.iter().filter(|cell| cell.from != cell.to).flat_map(|cell| {
            [[cell.from, cell.to], if is_directed { [cell.from, cell.to] } else { [cell.to, cell.from] }]
        });
        Some(Finding {
            pairs: pairs.sorted().dedup().collect(),
            evidence: std::iter::once(count).chain(slowest.map(|cell| self.reading(cell))).collect(),
            ..Finding::new(kind, severity, summary)
        })
    }

    fn reading(&self, cell: &Cell) -> String {
        let (value, reference) = (figure(cell.value), figure(cell.reference));
        match self.by_pair.get(&[cell.to, cell.from]) {
            _ if cell.from == cell.to => {
                format!(
                    "Rank {}, {}: {value} GB/s against {reference}.",
                    cell.from,
                    cell.measurement.label.as_deref().unwrap_or_default()
                )
            }
            Some(back) if self.matrix.suite.is_directed() && !back.is_slow() => {
                format!(
                    "{} → {}: {value} GB/s, {:.2}× the {} of the way back.",
                    cell.from,
                    cell.to,
                    cell.value / back.value,
                    figure(back.value)
                )
            }
            _ => {
                let arrow = if self.matrix.suite.is_directed() { '→' } else { '↔' };
                format!("{} {arrow} {}: {value} GB/s against {reference}.", cell.from, cell.to)
            }
        }
    }
}
