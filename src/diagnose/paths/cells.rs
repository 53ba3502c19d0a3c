//! A matrix's cells, each with the value that it would have if all were well.

use std::collections::HashMap;

use itertools::Itertools;

use super::levels;
use super::noise::Noise;
use crate::diagnose::Context;
use crate::diagnose::expected::{self, CROSS_SOCKET_SHARE};
use crate::record::{CopyDirection, Measurement, Suite};
use crate::stats::{median, quantile};
use crate::topology::{LinkId, PathClass};
use crate::units::{Bytes, Rank, unordered};

/// The loss against its own kind from which a cell is slow. The worst healthy cell in public logs loses 7%.
const MIN_LOSS: f64 = 0.10;
/// The same against another kind of path, since going through a CPU can cost a healthy machine a fifth.
pub const MIN_LOSS_ACROSS_KINDS: f64 = 0.24;
/// And across sockets, on top of what is already allowed for.
const MIN_LOSS_ACROSS_SOCKETS: f64 = 0.20;
/// Cells within this of a kind's best make up its healthy level.
const HEALTHY_BAND: f64 = 0.15;
/// Below this size a copy's fixed costs, which vary by platform, weigh too much for an absolute judgement.
pub const LARGE_MESSAGE: Bytes = Bytes::mib(4);

pub struct Cell<'a> {
    pub measurement: &'a Measurement,
    pub from: Rank,
    pub to: Rank,
    pub class: PathClass,
    pub value: f64,
    pub expected: Option<f64>,
    /// What the cell's healthy peers reach.
    pub reference: f64,
    /// The loss from which it counts as slow, before noise.
    pub least_loss: f64,
    /// The standard deviation of its logarithm.
    pub sigma: f64,
}

impl Cell<'_> {
    pub fn unordered(&self) -> [Rank; 2] {
        unordered(self.from, self.to)
    }

    pub fn ratio(&self) -> f64 {
        self.value / self.reference
    }

    /// Whether even its best pass loses `least_loss` or more, by `sigmas` times its noise.
    pub fn loses(&self, least_loss: f64, sigmas: f64) -> bool {
        let ratio = self.measurement.best().unwrap_or(self.value) / self.reference;
        ratio <= 1.0 - least_loss && ratio.ln() < -sigmas * self.sigma
    }

    /// Nothing is known of its path, so its reference is inferred from the matrix.
    pub fn is_unmapped(&self) -> bool {
        matches!(self.class, PathClass::Net | PathClass::Unknown)
    }

    pub fn is_slow(&self) -> bool {
        self.loses(self.least_loss, Noise::SIGMAS)
    }

    pub fn links(&self, context: &Context) -> Vec<LinkId> {
        expected::flows(self.measurement).into_iter().flat_map(|flow| expected::route(&context.graph, flow)).collect()
    }
}

pub struct Cells<'a> {
    pub suite: Suite,
    pub cells: Vec<Cell<'a>>,
    /// The worst scatter that was seen in any part of the matrix.
    pub scatter: f64,
    /// Measured over expected on the healthiest kind of path.
    pub efficiency: Option<f64>,
}

impl<'a> Cells<'a> {
    pub fn of(context: &Context<'a>, suite: Suite) -> Self {
        let measured = context.record.suite(suite).filter_map(|measurement| {
            let value = measurement.value.filter(|value| *value > 0.0 && value.is_finite())?;
            let (from, to) = (*measurement.ranks.first()?, *measurement.ranks.last()?);
            // Suspects are sought in the middle of a run, before the record has expected values.
            let expected = expected::of(&context.graph, measurement).map(|expectation| expectation.value);
            let class = context.graph.class(from, to);
            Some(Cell {
                measurement,
                from,
                to,
                class,
                value,
                expected,
                reference: value,
                least_loss: MIN_LOSS,
                sigma: 0.0,
            })
        });
        let mut cells = measured.collect_vec();
        // Paths between hosts are noisy in their own way, and neither they nor unmapped ones have known kinds.
        cells.sort_by_key(|cell| (cell.class == PathClass::Net, cell.class == PathClass::Unknown));
        let (mut scatter, mut efficiency) = (0.0, None);

        for part in cells.chunk_by_mut(|a, b| a.class == b.class || !(a.is_unmapped() || b.is_unmapped())) {
            let noise = Noise::of(context, part);
            scatter = noise.observed.max(scatter);
            part.iter_mut().for_each(|cell| cell.sigma = noise.of_cell(cell));
            if !part[0].is_unmapped() {
                efficiency = set_by_kind(context, suite, part, noise.observed);
            } else {
                levels::set_references(part, noise.observed);
            }
        }
        Self { suite, cells, scatter, efficiency }
    }
}

/// Holds each cell to the best of its kind of path, and a whole kind to the best kind. Returns that one's efficiency.
fn set_by_kind(context: &Context, suite: Suite, cells: &mut [Cell], sigma: f64) -> Option<f64> {
    let kind = |cell: &Cell| {
        let rating = cell.expected.map(|expected| (expected.ln() * 50.0).round() as i64);
        (cell.class, rating, cell.measurement.copy_direction() == Some(CopyDirection::DeviceToHost))
    };
    let scale =
        |cell: &Cell| cell.expected.unwrap_or(if cell.class == PathClass::Sys { CROSS_SOCKET_SHARE } else { 1.0 });
    let shares = cells.iter().map(|cell| (kind(cell), cell.value / scale(cell))).into_group_map();
    let levels: HashMap<_, f64> =
        shares.into_iter().filter_map(|(kind, shares)| Some((kind, healthy_level(&shares, sigma)?))).collect();
    let best_of = |rated: bool| {
        let over_pcie = levels
            .iter()
            .filter(|((class, rating, _), _)| rating.is_some() == rated && !matches!(class, PathClass::Fabric(..)));
        over_pcie.map(|(_, level)| *level).reduce(f64::max)
    };
    // A collective library takes other transports on longer paths, so its kinds cannot be compared.
    // Nor can those of small messages, whose time grows with every hop.
    let compares_kinds = matches!(suite, Suite::P2p | Suite::P2pBidir) && is_large(cells[0].measurement);
    // Two cards have one path and no peers, so the model must stand in.
    let has_no_peers = context.graph.ranks() == 2;
    let (rated, unrated) =
        (if has_no_peers { Some(1.0) } else { best_of(true).map(|level| level.min(1.0)) }, best_of(false));
    for cell in cells.iter_mut() {
        let own = levels.get(&kind(cell)).copied().unwrap_or(1.0);
        let least_loss = if cell.class == PathClass::Sys { MIN_LOSS_ACROSS_SOCKETS } else { MIN_LOSS_ACROSS_KINDS };
        let best = if cell.expected.is_some() {
            rated
        } else {
            unrated.filter(|_| !matches!(cell.class, PathClass::Fabric(..)))
        };
        let borrowed = best.filter(|best| compares_kinds && own <= best * (1.0 - least_loss));
        cell.reference = borrowed.unwrap_or(own) * scale(cell);
    }
    levels
        .iter()
        .filter(|((_, rating, _), _)| rating.is_some() && !has_no_peers)
        .map(|(_, level)| *level)
        .reduce(f64::max)
}

pub fn is_large(measurement: &Measurement) -> bool {
    measurement.bytes == Bytes(0) || measurement.bytes >= LARGE_MESSAGE
}

/// The middle of the top cluster, which stands even where most of the values are slow.
pub fn healthy_level(values: &[f64], sigma: f64) -> Option<f64> {
    let floor = quantile(values.iter().copied(), 0.9)? * (-HEALTHY_BAND.max(Noise::SIGMAS * sigma)).exp();
    median(values.iter().copied().filter(|value| *value >= floor))
}
