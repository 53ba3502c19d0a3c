//! A plain matrix of one-way copies, with sources as rows. Its title, header and row labels are all optional.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::grid::device_number;
use super::log::{Gpu, Log, Series};
use super::sheet::{self, Line};
use crate::record::{Suite, Tool};
use crate::text::pattern;
use crate::units::Bytes;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Figure(f64),
    Empty,
    NoAccess,
    Failed,
}

impl Cell {
    fn parse(field: &str) -> Option<Self> {
        sheet::figure(field).map(Self::Figure).or_else(|| match field.to_lowercase().as_str() {
            "" | "-" | "--" | "–" | "—" | "x" | "nan" | "null" | "none" | "self" => Some(Self::Empty),
            "n/a" | "na" | "#n/a" | "unsupported" | "no p2p" => Some(Self::NoAccess),
            "error" | "fail" | "timeout" | "wrong-data" | "wrong" | "hang" => Some(Self::Failed),
            _ => None,
        })
    }
}

struct Row<'a> {
    line: u64,
    fields: Vec<&'a str>,
}

impl Row<'_> {
    /// A row of the matrix has mostly cells after its label. A stray word in it is reported later, with its place.
    fn holds_cells(&self) -> bool {
        let filled = self.fields.iter().skip(1).filter(|field| !field.is_empty()).take(8);
        let (cells, words): (Vec<&&str>, Vec<&&str>) = filled.partition(|field| Cell::parse(field).is_some());
        let starts_with_figure = self.fields.first().is_some_and(|field| sheet::figure(field).is_some());
        (!cells.is_empty() || (starts_with_figure && words.is_empty())) && cells.len() >= words.len()
    }

    /// Column numbers: each of 0..n or of 1..=n once, after a corner that may be missing.
    fn is_numeric_header(&self) -> bool {
        let corner = usize::from(self.fields.first().is_some_and(|field| device_number(field).is_none()));
        let labels = self.fields[corner..].iter().take_while(|field| !is_total(field));
        let numbers: Option<Vec<usize>> = labels.map(|field| device_number(field)).collect();
        numbers.is_some_and(|numbers| {
            let sorted = numbers.iter().sorted().collect_vec();
            sorted.len() > 1 && *sorted[0] <= 1 && sorted.windows(2).all(|two| two[0] + 1 == *two[1])
        })
    }
}

fn is_total(label: &str) -> bool {
    ["total", "sum", "mean", "average", "avg", "min", "max"].contains(&label.to_lowercase().trim_end_matches(':'))
}

/// Rows without the empty columns at either side of the sheet.
fn rows(lines: &[Line]) -> Vec<Row<'_>> {
    let indent = |line: &Line| line.fields.iter().take_while(|field| field.is_empty()).count();
    let margin = lines.iter().filter(|line| line.fields.iter().filter(|field| !field.is_empty()).nth(1).is_some());
    let margin = margin.map(indent).min().unwrap_or(0);
    let rows = lines.iter().map(|line| {
        let mut fields: Vec<&str> = line.fields.iter().skip(margin.min(indent(line))).collect();
        fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1));
        Row { line: line.number, fields }
    });
    rows.filter(|row| !row.fields.iter().all(|field| field.starts_with("---") || field.starts_with(":--"))).collect()
}

fn width_of(rows: &[Row]) -> usize {
    rows.iter().filter(|row| row.holds_cells()).map(|row| row.fields.len()).max().unwrap_or(0)
}

/// The last column of a matrix has figures. One of words is the rows' labels, which move to the front, or remarks,
/// which are dropped.
fn clear_last_column(rows: &mut [Row]) {
    let width = width_of(rows);
    let widest = rows.iter().filter(|row| row.holds_cells() && row.fields.len() == width && width > 3);
    let last = widest.map(|row| row.fields[width - 1]).collect_vec();
    if last.is_empty() || last.iter().any(|field| Cell::parse(field).is_some()) {
        return;
    }
    let is_header_of_them = |row: &Row| {
        let labels: HashSet<String> = row.fields.iter().take(width - 1).map(|label| identity(label)).collect();
        last.iter().all_unique() && last.iter().all(|field| labels.contains(&identity(field)))
    };
    let are_labels = rows.iter().find(|row| row.fields.len() + 1 >= width).is_some_and(is_header_of_them)
        && rows.iter().filter(|row| row.holds_cells()).all(|row| Cell::parse(row.fields[0]).is_some());
    for row in rows.iter_mut().filter(|row| row.fields.len() >= width) {
        if are_labels { row.fields.rotate_right(1) } else { row.fields.truncate(width - 1) }
    }
}

pub fn read(text: &str) -> Result<Option<Log>> {
    let Ok(lines) = sheet::lines(text) else { return Ok(None) };
    let mut rows = rows(&lines);
    clear_last_column(&mut rows);
    let width = width_of(&rows);
    let Some(first) = rows.iter().position(|row| row.holds_cells() && row.fields.len() + 1 >= width) else {
        return Ok(None);
    };
    let start = first + usize::from(rows[first].is_numeric_header());
    let header = start.checked_sub(1).map(|above| &rows[above]).filter(|row| row.fields.len() + 1 >= width.max(3));
    let body: Vec<&Row> = rows[start..].iter().filter(|row| row.holds_cells() && !is_total(row.fields[0])).collect();
    let labelled = has_labels(&body, width);
    let columns: Vec<String> = match header {
        Some(header) => {
            let has_corner = labelled && (header.fields.len() >= width && !names_first_row(header, &body));
            let labels = header.fields.iter().skip(usize::from(has_corner));
            labels.take_while(|label| !is_total(label)).map(|label| (*label).to_owned()).collect()
        }
        None if labelled && body.len() + 1 == width => body.iter().map(|row| row.fields[0].to_owned()).collect(),
        None => (0..width - usize::from(labelled)).map(|column| column.to_string()).collect(),
    };
    let column_of: HashMap<String, usize> = columns.iter().map(|label| identity(label)).zip(0..).collect();
    let by_label =
        labelled && header.is_some() && body.iter().all(|row| column_of.contains_key(&identity(row.fields[0])));
    // Only the rows' names or the diagonal tell a matrix that lost rows from a table of something else.
    let (height, across) = (body.len(), columns.len());
    let is_cut = (2..across).contains(&height) && has_blank_diagonal(&body, labelled);
    let is_other_table =
        across < 4 && labelled && header.is_some() && !by_label && !has_blank_diagonal(&body, labelled);
    if body.is_empty() || across < 2 || is_other_table || (height != across && !by_label && !is_cut) {
        ensure!(
            height < 3 || height + 1 != across,
            "it has {height} rows under {across} columns: if it is a matrix, a row is missing"
        );
        return Ok(None);
    }
    ensure!(column_of.len() == columns.len(), "two columns of the matrix have the same label");

    let title = rows[..start].iter().flat_map(|row| &row.fields).join(" ").to_lowercase();
    let mut matrix = Matrix::new(&title, &columns);
    let mut seen = vec![false; columns.len()];
    for (position, row) in body.iter().enumerate() {
        let source = if by_label { column_of[&identity(row.fields[0])] } else { position };
        ensure!(
            !std::mem::replace(&mut seen[source], true),
            "line {}: a second row for `{}`",
            row.line,
            columns[source]
        );
        let cells = &row.fields[usize::from(labelled)..];
        let room = header.map_or(0, |header| header.fields.iter().filter(|label| is_total(label)).count());
        ensure!(
            cells.len() <= columns.len() + room,
            "line {}: {} cells under {} columns",
            row.line,
            cells.len(),
            columns.len()
        );
        matrix.read_row(source, cells, row.line)?;
    }
    if body.len() < columns.len() {
        matrix.log.missing.push(format!("the matrix has only {} of its {} rows", body.len(), columns.len()));
    }
    Ok(Some(matrix.finish()))
}

/// Whether each row is empty or 0 at its own column, and nowhere else.
fn has_blank_diagonal(body: &[&Row], labelled: bool) -> bool {
    let is_blank = |field: &&str| matches!(Cell::parse(field), Some(Cell::Empty | Cell::Figure(0.0)));
    body.iter().enumerate().all(|(position, row)| {
        // The last row has lost its empty last field.
        let cells = row.fields[usize::from(labelled)..].iter().pad_using(position + 1, |_| &"");
        cells.positions(is_blank).eq([position])
    })
}

fn has_labels(body: &[&Row], width: usize) -> bool {
    let is_word = |row: &&Row| Cell::parse(row.fields[0]).is_none();
    let is_index = |row: &&Row| device_number(row.fields[0]).is_some_and(|number| number <= width);
    body.iter().all(is_word) || (body.iter().all(is_index) && body.iter().map(|row| row.fields[0]).all_unique())
}

/// A header without a corner starts with a device's name.
fn names_first_row(header: &Row, body: &[&Row]) -> bool {
    body.first().is_some_and(|row| identity(row.fields[0]) == identity(header.fields[0]))
}

/// What a row's label has in common with its column's: `GPU 3`, `to gpu3` and `3` are one device.
fn identity(label: &str) -> String {
    let number = pattern!(r"^\D*(\d+)\D*$").captures(label).and_then(|found| device_number(&found[1]));
    number.map_or_else(|| label.to_lowercase(), |number| number.to_string())
}

struct Matrix {
    log: Log,
    series: Series,
    /// To GB/s.
    scale: f64,
    /// The rank of each column.
    ranks: Vec<usize>,
    empty_cells: usize,
}

impl Matrix {
    fn new(title: &str, labels: &[String]) -> Self {
        // As in the corner of a run's own CSV file.
        let named = title.split_once(" in ").and_then(|(name, _)| name.parse().ok());
        let suite =
            named.filter(|suite: &Suite| suite.is_matrix() || *suite == Suite::Contention).unwrap_or(match title {
                _ if title.contains("latency") && !title.contains("bandwidth") => Suite::P2pLatency,
                _ if title.contains("bidirectional") || title.contains("two-way") => Suite::P2pBidir,
                _ => Suite::P2p,
            });
        let scales = [("mb/s", 1e-3), ("mib/s", 1.048_576e-3), ("gib/s", 1.073_741_824), ("gbit/s", 0.125)];
        let scale = scales.into_iter().find(|(unit, _)| title.contains(unit)).map_or(1.0, |(_, scale)| scale);
        // Labels that number the GPUs from 0 are their ranks, in whatever order the columns are.
        let numbers: Option<Vec<usize>> = labels.iter().map(|label| device_number(&identity(label))).collect();
        let ranks = numbers.filter(|numbers| numbers.iter().all(|number| *number < labels.len()));
        let ranks = ranks.unwrap_or_else(|| (0..labels.len()).collect());
        let mut log = Log::new(Tool::Csv);
        log.gpus = (0..labels.len()).map(Gpu::numbered).collect();
        for (rank, label) in ranks.iter().zip(labels) {
            log.gpus[*rank].bus_id = label.split([' ', '(', ')']).find_map(|word| word.parse().ok());
        }
        log.measurements.reserve(labels.len().pow(2).min(1 << 20));
        Self {
            log,
            series: Series { suite, bytes: Bytes(0), method: None, checked: false },
            scale,
            ranks,
            empty_cells: 0,
        }
    }

    fn read_row(&mut self, source: usize, cells: &[&str], line: u64) -> Result<()> {
        // The two halves of a collective's matrix are the same measurements.
        let first = if matches!(self.series.suite, Suite::Pairs | Suite::PairsLatency) { source } else { 0 };
        for column in (first..self.ranks.len()).filter(|column| *column != source) {
            let (pair, field) = ([self.ranks[source], self.ranks[column]], cells.get(column).copied().unwrap_or(""));
            match Cell::parse(field) {
                Some(Cell::Figure(value)) => self.log.copy(&self.series, pair, value * self.scale),
                Some(Cell::Empty) => self.empty_cells += 1,
                Some(Cell::NoAccess) => self.log.deny(pair),
                Some(Cell::Failed) => {
                    let failed = self.series.measurement(pair.to_vec(), 0.0);
                    let error = Some(format!("the matrix says `{field}`"));
                    self.log.measurements.push(crate::record::Measurement { error, ..failed });
                }
                None => bail!(
                    "line {line}: `{field}` is not a bandwidth; write a number, N/A for no peer access, or nothing"
                ),
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Log {
        if self.empty_cells > 0 {
            self.log.missing.push(format!("{} cells of the matrix are empty", self.empty_cells));
        }
        self.log
    }
}
