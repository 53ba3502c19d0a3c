//! The tree as a picture: the host on the left, and a row for each card on the right.

use anyhow::Result;
use itertools::Itertools;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::outline::{Item, fabric_summary, outline};
use crate::record::{Finding, Record};
use crate::render::figure::{
    ALARM, Area, Caption, Drawn, Figure, INK, MARGIN, MUTED, Picture, SERIES, label, printable, text_width,
};
use crate::topology::{DeviceId, Machine, PartKind};

const ROW: i32 = 54;
const BOX_HEIGHT: i32 = 46;
const TEXT_SIZE: u32 = 18;
const LINE: i32 = 10;
const PADDING: i32 = 9;
/// From a box to the upright line that its children hang on.
const STEM: i32 = 14;
const MAX_ROWS: usize = 128;
const LONGEST_NAME: usize = 48;

/// A run's `topology.png`, with GPUs numbered by rank. A machine without cards has none.
pub fn of_record(record: &Record) -> Result<Option<Picture>> {
    let devices = record.device_ids();
    let caption = Caption::of(record, "Topology", "");
    let has_cards = !record.topology.gpus().is_empty();
    has_cards.then(|| picture(&record.topology, &devices, &record.findings, caption)).transpose()
}

/// Marks the links that `findings` call degraded.
pub fn picture(machine: &Machine, devices: &[DeviceId], findings: &[Finding], mut caption: Caption) -> Result<Picture> {
    let mut tree = Tree::default();
    let mut hosts = outline(machine, devices, findings);
    // Of a cluster that is too large to draw, the hosts worth seeing.
    hosts.sort_by_key(|host| machine.gpus().len() > MAX_ROWS && !has_degraded(host));
    for host in &hosts {
        tree.place(host, 0, None);
    }
    let notes = [
        tree.nodes.iter().any(|node| node.item.link.is_some()).then(|| {
            "Each link's generation and width when read; \"of\" gives what it can do where that is more.".to_owned()
        }),
        hosts.iter().any(has_degraded).then(|| "Degraded links are thick and orange.".to_owned()),
        fabric_summary(machine).map(|summary| format!("Not drawn: {summary}.")),
        (tree.rows >= MAX_ROWS).then(|| format!("Only the first {MAX_ROWS} rows are drawn.")),
    ];
    caption.lines.extend(notes.into_iter().flatten());
    caption.lines.extend(machine.note.iter().flat_map(|note| note.split_inclusive(". ")).take(4).map(str::to_owned));
    Picture::new("topology", &caption, &tree)
}

fn has_degraded(item: &Item) -> bool {
    item.degraded || item.below.iter().any(has_degraded)
}

#[derive(Default)]
struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    rows: usize,
}

struct Node<'a> {
    item: &'a Item,
    parent: Option<usize>,
    column: usize,
    y: i32,
}

/// Where a column's boxes start and end.
type Column = (i32, i32);

impl Node<'_> {
    fn lines(&self) -> Vec<String> {
        let Item { title, place, model, .. } = self.item;
        let lines =
            if self.is_card() { [format!("{title}  {place}"), model.clone()] } else { [title.clone(), place.clone()] };
        let shown = lines.into_iter().filter(|line| !line.is_empty());
        shown.map(|line| printable(&line.chars().take(LONGEST_NAME).collect::<String>())).collect()
    }

    fn is_card(&self) -> bool {
        matches!(self.item.part, Some((PartKind::Gpu | PartKind::Nic, _)))
    }

    fn link_lines(&self) -> Vec<String> {
        let Some((now, best)) = self.item.link.clone() else { return Vec::new() };
        let verdict = self.item.degraded.then(|| "degraded".to_owned());
        std::iter::once(now).chain(best.map(|best| format!("of {best}")).or(verdict)).collect()
    }
}

fn widest(lines: impl Iterator<Item = String>) -> i32 {
    lines.map(|line| text_width(&line, TEXT_SIZE)).max().unwrap_or(0)
}

impl<'a> Tree<'a> {
    /// Returns the height at which the item was placed: a row of its own, or the middle of its children.
    fn place(&mut self, item: &'a Item, column: usize, parent: Option<usize>) -> Option<i32> {
        if self.rows >= MAX_ROWS {
            return None;
        }
        let index = self.nodes.len();
        self.nodes.push(Node { item, parent, column, y: 0 });
        let children = item.below.iter().filter_map(|child| self.place(child, column + 1, Some(index))).collect_vec();
        self.nodes[index].y = match children[..] {
            [first, .., last] => (first + last) / 2,
            [only] => only,
            [] => {
                self.rows += 1;
                self.rows as i32 * ROW - ROW / 2
            }
        };
        Some(self.nodes[index].y)
    }

    /// All cards share the last column.
    fn column_of(&self, node: &Node<'_>) -> usize {
        let after_the_others =
            || self.nodes.iter().filter(|other| !other.is_card()).map(|other| other.column + 1).max();
        if node.is_card() { after_the_others().unwrap_or(0) } else { node.column }
    }

    fn columns(&self) -> Vec<Column> {
        let by_column = self.nodes.iter().into_group_map_by(|node| self.column_of(node));
        let mut right = MARGIN - 2 * STEM;
        let span = |(_, nodes): (usize, Vec<&Node<'_>>)| {
            let left = right + 2 * STEM + widest(nodes.iter().flat_map(|node| node.link_lines()));
            right = left + widest(nodes.iter().flat_map(|node| node.lines())) + 2 * PADDING;
            (left, right)
        };
        by_column.into_iter().sorted_by_key(|(column, _)| *column).map(span).collect()
    }
}

impl Figure for Tree<'_> {
    fn size(&self) -> (u32, u32) {
        let right = self.columns().last().map_or(0, |(_, right)| *right);
        ((right + MARGIN) as u32, (self.rows as i32 * ROW + MARGIN) as u32)
    }

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B> {
        let columns = self.columns();
        for node in &self.nodes {
            let column = columns[self.column_of(node)];
            if let Some(parent) = node.parent.map(|index| &self.nodes[index]) {
                draw_link(area, node, (columns[parent.column].1, parent.y), column.0)?;
            }
            draw_box(area, node, column)?;
        }
        Ok(())
    }
}

fn draw_link<B: DrawingBackend>(area: &Area<B>, node: &Node<'_>, from: (i32, i32), left: i32) -> Drawn<B> {
    let (colour, thickness) = if node.item.degraded { (ALARM, 4) } else { (MUTED, 1) };
    let corner = (from.0 + STEM, node.y);
    area.draw(&PathElement::new([from, (corner.0, from.1), corner], MUTED))?;
    area.draw(&PathElement::new([corner, (left, node.y)], colour.stroke_width(thickness)))?;
    for (line, offset) in node.link_lines().iter().zip([-LINE, LINE + 6]) {
        area.draw_text(line, &label(TEXT_SIZE, colour, HPos::Right), (left - 6, node.y + offset))?;
    }
    Ok(())
}

fn draw_box<B: DrawingBackend>(area: &Area<B>, node: &Node<'_>, (left, right): Column) -> Drawn<B> {
    let colour = match node.item.part {
        Some((PartKind::Gpu, _)) => SERIES[0],
        Some((PartKind::Switch, _)) => SERIES[2],
        Some((PartKind::Nic, _)) => SERIES[3],
        None => MUTED,
    };
    let corners = [(left, node.y - BOX_HEIGHT / 2), (right, node.y + BOX_HEIGHT / 2)];
    area.draw(&Rectangle::new(corners, colour.mix(0.12).filled()))?;
    area.draw(&Rectangle::new(corners, colour))?;
    let lines = node.lines();
    let first = node.y + 3 - LINE * (lines.len() as i32 - 1);
    for (line, y) in lines.iter().zip([first, first + 2 * LINE]) {
        area.draw_text(line, &label(TEXT_SIZE, INK, HPos::Left), (left + PADDING, y))?;
    }
    Ok(())
}
