//! A suite's cells as a square matrix in topology order, and the pictures and table that show it.

use anyhow::Result;
use itertools::Itertools;

use super::figure::{Caption, Picture};
use super::heatmap::{Axis, Cell, Heatmap, Scale, Span, block_size, in_blocks};
use super::table::{NoFigure, Table, why_unmeasured};
use crate::record::{Kind, Measurement, Origin, Record, Suite, Unit};
use crate::topology::{Graph, Tier};
use crate::units::{Rank, figure};

/// A larger matrix is drawn in blocks of cells.
pub const MAX_ROWS_DRAWN: usize = 128;
const MAX_ROWS_WITH_ADDRESSES: usize = 32;
const MAX_LEVELS: usize = 3;
const MAX_SPANS: usize = 32;

pub struct Matrix<'a> {
    record: &'a Record,
    pub suite: Suite,
    /// The ranks of the rows, and of the columns.
    pub order: Vec<Rank>,
    /// By source rank, then destination rank.
    cells: Vec<Option<&'a Measurement>>,
    levels: Vec<Vec<Span>>,
    first: &'a Measurement,
}

/// What a picture shows of each cell.
#[derive(Clone, Copy)]
enum View {
    Value,
    OverOpposite,
    OverExpected,
}

impl<'a> Matrix<'a> {
    /// `None` if the suite has no cell. A cell of an undirected suite fills its mirror image too.
    fn of(record: &'a Record, graph: &Graph, suite: Suite) -> Option<Self> {
        let ranks = record.devices.len();
        let pairs = record.suite(suite).filter(|cell| suite != Suite::Contention || cell.flows.is_empty());
        let pairs = pairs.filter_map(|cell| Some((cell.pair()?, cell)));
        let (_, first) = pairs.clone().find(|(_, cell)| cell.value.is_some()).or(pairs.clone().next())?;
        let mut cells = vec![None; ranks * ranks];
        for ([from, to], cell) in pairs {
            cells[from * ranks + to] = Some(cell);
            if !suite.is_directed() && suite != Suite::Contention {
                cells[to * ranks + from].get_or_insert(cell);
            }
        }
        let order = graph.topology_order();
        Some(Self { record, suite, levels: levels(graph, &order), order, cells, first })
    }

    /// Every matrix that the record holds.
    pub fn all(record: &'a Record, graph: &Graph) -> Vec<Self> {
        let suites = Suite::matrices().chain([Suite::Contention]);
        suites.filter_map(|suite| Self::of(record, graph, suite)).collect()
    }

    pub fn cell(&self, from: Rank, to: Rank) -> Option<&'a Measurement> {
        self.cells[from * self.order.len() + to]
    }

    pub fn unit(&self) -> Unit {
        self.first.unit.unwrap_or(if self.suite.is_latency() { Unit::Microseconds } else { Unit::GigabytesPerSecond })
    }

    /// The message size and the engine, as far as they are known.
    pub fn method(&self) -> String {
        let size = (self.first.bytes.0 > 0).then(|| format!("{} messages", self.first.bytes));
        let method = if self.record.origin == Origin::Simulated { None } else { self.first.method.clone() };
        size.into_iter().chain(method).chain(self.first.workaround.clone()).join(" · ")
    }

    fn has_direction(&self) -> bool {
        self.suite.is_directed() || self.suite == Suite::Contention
    }

    fn view(&self, view: View, from: Rank, to: Rank) -> Cell {
        let Some(cell) = self.cell(from, to) else {
            return if from == to { Cell::Blank } else { Cell::Unmeasured(NoFigure::NotAvailable) };
        };
        let Some(value) = cell.value else { return Cell::Unmeasured(why_unmeasured(cell)) };
        let against = match view {
            View::Value => Some(1.0),
            View::OverOpposite => self.cell(to, from).and_then(|opposite| opposite.value),
            View::OverExpected => cell.expected,
        };
        against
            .filter(|against| *against > 0.0)
            .map_or(Cell::Unmeasured(NoFigure::NotAvailable), |against| Cell::Value(value / against))
    }

    /// The heatmap of the values. For `p2p` also the asymmetry, and the share of what is expected.
    pub fn pictures(&self) -> Result<Vec<Picture>> {
        let unit = self.unit().to_string();
        let scale = if self.suite.is_latency() { Scale::LowIsGood } else { Scale::FromZero };
        let values = self.picture(&self.suite.to_string(), self.suite.title(), View::Value, scale, &unit)?;
        let mut pictures = vec![Picture { matrix: Some(self.suite), ..values }];
        if self.suite == Suite::P2p {
            let title = "P2P asymmetry: each direction over its opposite";
            pictures.push(self.picture("asymmetry", title, View::OverOpposite, Scale::AroundOne, "ratio")?);
            if self.first.expected.is_some() {
                let title = "One-way P2P bandwidth: measured over expected";
                pictures.push(self.picture("p2p-expected", title, View::OverExpected, Scale::AroundOne, "ratio")?);
            }
        }
        Ok(pictures)
    }

    fn picture(&self, name: &str, title: &str, view: View, scale: Scale, unit: &str) -> Result<Picture> {
        let block = block_size(self.order.len(), MAX_ROWS_DRAWN);
        let blocks = self.order.chunks(block).collect_vec();
        let badness = |cell: &Cell| match cell {
            Cell::Blank => (0, 0.0),
            Cell::Unmeasured(NoFigure::NotAvailable) => (1, 0.0),
            Cell::Value(value) => (2, if self.suite.is_latency() { *value } else { -value }),
            Cell::Unmeasured(_) => (3, 0.0),
        };
        let worst_of = |(rows, columns): (&&[Rank], &&[Rank])| {
            let cells = rows.iter().cartesian_product(*columns).map(|(from, to)| self.view(view, *from, *to));
            cells
                .max_by(|a, b| badness(a).partial_cmp(&badness(b)).unwrap_or(std::cmp::Ordering::Equal))
                .unwrap_or(Cell::Blank)
        };
        let axis = |title: &str, tick: &dyn Fn(Rank) -> String| {
            let levels = in_blocks(&self.levels, block);
            Axis { levels, ..Axis::new(title, blocks.iter().map(|ranks| tick(ranks[0])).collect()) }
        };
        let with_address = |rank: Rank| match self.record.devices[rank].id.bus_id {
            Some(bus_id) if self.order.len() <= MAX_ROWS_WITH_ADDRESSES => format!("{bus_id}  {rank:\u{2007}>2}"),
            _ => rank.to_string(),
        };
        let (rows, columns) =
            if self.has_direction() { ("Source rank", "Destination rank") } else { ("Rank", "Peer rank") };
        let heatmap = Heatmap {
            rows: axis(rows, &with_address),
            columns: axis(columns, &|rank| rank.to_string()),
            cells: blocks.iter().cartesian_product(&blocks).map(worst_of).collect(),
            scale,
            unit: unit.to_owned(),
        };
        let mut caption = Caption::of(self.record, title, self.method());
        if self.record.findings.iter().any(|finding| finding.kind == Kind::Noisy) {
            caption.lines.push(
                "NOISY RUN: a difference between cells is no sign of a fault, unless a finding names it".to_owned(),
            );
        }
        if block > 1 {
            caption.lines.push(format!("Each square shows the worst of {block} × {block} pairs"));
        }
        Picture::new(name, &caption, &heatmap)
    }

    /// Sources as rows. `format` writes a value, and `blank` stands where there is no measurement.
    fn table(&self, format: impl Fn(f64) -> String, blank: &str) -> Table {
        let corner = if self.has_direction() { "from\\to" } else { "rank" };
        let text = |from, to| match self.view(View::Value, from, to) {
            Cell::Value(value) => format(value),
            Cell::Unmeasured(word) if self.cell(from, to).is_some() => word.to_string(),
            _ => blank.to_owned(),
        };
        let row =
            |from: Rank| std::iter::once(from.to_string()).chain(self.order.iter().map(|to| text(from, *to))).collect();
        let method = Some(self.method()).filter(|method| !method.is_empty()).map(|method| format!(" ({method})"));
        Table {
            name: self.suite.to_string(),
            title: format!("{} in {}{}", self.suite.title(), self.unit(), method.unwrap_or_default()),
            header: std::iter::once(corner.to_owned()).chain(self.order.iter().map(Rank::to_string)).collect(),
            rows: self.order.iter().map(|from| row(*from)).collect(),
        }
    }

    /// A CSV file has no title, so its corner says what it holds.
    pub fn exact_table(&self) -> Table {
        let mut table = self.table(|value| format!("{value:.4}"), "");
        table.header[0] = format!("{} in {}: {}", self.suite, self.unit(), table.header[0]);
        table
    }

    pub fn readable_table(&self) -> Table {
        self.table(figure, "-")
    }
}

/// The groups of each tier as runs of rows, innermost first. Only the outer tiers of a large job have room.
pub fn levels(graph: &Graph, order: &[Rank]) -> Vec<Vec<Span>> {
    let mut place = vec![0; order.len()];
    order.iter().enumerate().for_each(|(index, rank)| place[*rank] = index);
    let mut levels: Vec<(Tier, Vec<Span>)> = Vec::new();
    for group in graph.structural_groups().into_iter().filter(|group| group.ranks.len() < order.len()) {
        let start = place[group.ranks[0]];
        let span = Span { range: start..start + group.ranks.len(), name: group.short_name };
        let is_free =
            |spans: &[Span]| spans.iter().all(|other| other.range.end <= start || other.range.start >= span.range.end);
        match levels.iter_mut().find(|(tier, spans)| *tier == group.tier && is_free(spans)) {
            Some((_, spans)) => spans.push(span),
            None => levels.push((group.tier, vec![span])),
        }
    }
    // A host that is only partly used can be smaller than a socket.
    levels.sort_by_key(|(_, spans)| spans.iter().map(|span| span.range.len()).max());
    levels.into_iter().map(|(_, spans)| spans).filter(|spans| spans.len() <= MAX_SPANS).tail(MAX_LEVELS).collect()
}
