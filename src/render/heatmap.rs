//! A labelled grid of coloured numbers, with a colour bar.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::figure::{ALARM, Area, Drawn, Figure, GRID, INK, MARGIN, MUTED, label, printable, text_width};
use super::table::NoFigure;
use crate::units::figure;

/// Beyond this many rows, cells are too small for a number.
const MAX_NUMBERED: usize = 32;
const PLAIN_GRID_PIXELS: i32 = 1024;
const NUMBER_SIZE: u32 = 20;
const TICK_SIZE: u32 = 18;
const BAND: i32 = 30;
const BAR_WIDTH: i32 = 24;
const BLANK: RGBColor = RGBColor(0xf3, 0xf4, 0xf5);

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Value(f64),
    Unmeasured(NoFigure),
    /// Nothing belongs here, as on a matrix's diagonal.
    Blank,
}

/// How values become colours. Each scale has a fixed anchor, so that a flat matrix looks flat.
#[derive(Clone, Copy, Debug)]
pub enum Scale {
    /// From zero to the largest value; more is brighter.
    FromZero,
    /// From zero to the largest value; more is darker, for times.
    LowIsGood,
    /// Ratios: white at 1, orange at a half and below, purple at double and above.
    AroundOne,
}

/// A run of rows or columns that belong together, such as the cards of one switch.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub range: std::ops::Range<usize>,
    pub name: String,
}

/// How many of `count` rows become one, to leave `most`. A power of two, so that blocks tend to end where hosts do.
pub fn block_size(count: usize, most: usize) -> usize {
    count.div_ceil(most).next_power_of_two()
}

/// The same runs where every `block` rows have become one, without the levels that would cut through a block.
pub fn in_blocks(levels: &[Vec<Span>], block: usize) -> Vec<Vec<Span>> {
    let shrunk = |span: &Span| Span { range: span.range.start / block..span.range.end.div_ceil(block), ..span.clone() };
    let whole = levels.iter().filter(|spans| spans.iter().all(|span| span.range.start.is_multiple_of(block)));
    whole.map(|spans| spans.iter().map(shrunk).collect()).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Axis {
    pub title: String,
    pub ticks: Vec<String>,
    /// Innermost level first. Outer levels get thicker boundaries.
    pub levels: Vec<Vec<Span>>,
}

impl Axis {
    pub fn new(title: impl Into<String>, ticks: Vec<String>) -> Self {
        Self { title: title.into(), ticks, levels: Vec::new() }
    }

    fn widest_tick(&self) -> i32 {
        self.ticks.iter().map(|tick| text_width(tick, TICK_SIZE)).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug)]
pub struct Heatmap {
    pub rows: Axis,
    pub columns: Axis,
    /// Row by row.
    pub cells: Vec<Cell>,
    pub scale: Scale,
    /// Written over the colour bar.
    pub unit: String,
}

struct Layout {
    left: i32,
    top: i32,
    cell: (i32, i32),
    right: i32,
    bottom: i32,
    bar_bottom: i32,
    numbered: bool,
}

impl Heatmap {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.cells.iter().filter_map(|cell| if let Cell::Value(value) = cell { Some(*value) } else { None })
    }

    fn number(&self, value: f64) -> String {
        if matches!(self.scale, Scale::AroundOne) { format!("{value:.2}") } else { figure(value) }
    }

    fn layout(&self) -> Layout {
        let (rows, columns) = (self.rows.ticks.len().max(1) as i32, self.columns.ticks.len().max(1) as i32);
        let numbered = columns as usize <= MAX_NUMBERED && rows as usize <= 2 * MAX_NUMBERED;
        let cell = if numbered {
            let longest = self.values().map(|value| self.number(value)).max_by_key(String::len).unwrap_or_default();
            let width = text_width(&longest, NUMBER_SIZE).max(self.columns.widest_tick()) + 16;
            (width.max(58).max((480 / columns).min(130)), 44.max((320 / rows).min(80)))
        } else {
            let width = if columns as usize <= MAX_NUMBERED { self.columns.widest_tick() + 16 } else { 1 };
            ((PLAIN_GRID_PIXELS / columns).max(width), (PLAIN_GRID_PIXELS / rows).max(1))
        };
        let left = MARGIN + 34 + BAND * self.rows.levels.len() as i32 + self.rows.widest_tick() + 10;
        let top = 44 + BAND * (self.columns.levels.len() as i32 + 1);
        let (right, bottom) = (left + cell.0 * columns, top + cell.1 * rows);
        Layout { left, top, cell, right, bottom, bar_bottom: bottom.max(top + 160), numbered }
    }

    /// The values at the bottom and the top of the colour bar.
    fn range(&self) -> (f64, f64) {
        let largest = self.values().fold(0.0, f64::max);
        match self.scale {
            Scale::AroundOne => (0.5, 2.0),
            Scale::FromZero | Scale::LowIsGood => (0.0, if largest > 0.0 { largest } else { 1.0 }),
        }
    }

    /// From 0 at the bottom of the colour bar to 1 at its top.
    fn height_on_bar(&self, value: f64, (low, high): (f64, f64)) -> f64 {
        let height = match self.scale {
            Scale::AroundOne => (value / low).ln() / (high / low).ln(),
            _ => value / high,
        };
        if height.is_nan() { 0.0 } else { height.clamp(0.0, 1.0) }
    }

    fn colour(&self, height: f64) -> RGBColor {
        let colour = match self.scale {
            Scale::AroundOne => colorous::PURPLE_ORANGE.eval_continuous(0.9 - 0.8 * height),
            Scale::LowIsGood => colorous::VIRIDIS.eval_continuous(1.0 - height),
            Scale::FromZero => colorous::VIRIDIS.eval_continuous(height),
        };
        RGBColor(colour.r, colour.g, colour.b)
    }

    fn draw_cells<B: DrawingBackend>(&self, area: &Area<B>, layout: &Layout) -> Drawn<B> {
        let (range, (width, height)) = (self.range(), layout.cell);
        let columns = self.columns.ticks.len().max(1);
        let gap = i32::from(layout.numbered);
        for (index, cell) in self.cells.iter().enumerate() {
            let (x, y) =
                (layout.left + (index % columns) as i32 * width, layout.top + (index / columns) as i32 * height);
            let (fill, text) = match cell {
                Cell::Value(value) => (self.colour(self.height_on_bar(*value, range)), self.number(*value)),
                Cell::Unmeasured(word) => (GRID, word.to_string()),
                Cell::Blank => (BLANK, String::new()),
            };
            area.draw(&Rectangle::new([(x + gap, y + gap), (x + width, y + height)], fill.filled()))?;
            if layout.numbered && !text.is_empty() {
                let brightness = 0.299 * f64::from(fill.0) + 0.587 * f64::from(fill.1) + 0.114 * f64::from(fill.2);
                let style = match cell {
                    Cell::Value(_) => label(NUMBER_SIZE, if brightness > 135.0 { INK } else { WHITE }, HPos::Center),
                    _ => label(TICK_SIZE, ALARM, HPos::Center),
                };
                area.draw_text(&text, &style, (x + width / 2, y + height / 2))?;
            }
        }
        Ok(())
    }

    /// Draws the columns' labels along the top, or the rows' down the left.
    fn draw_axis<B: DrawingBackend>(&self, area: &Area<B>, layout: &Layout, of_rows: bool) -> Drawn<B> {
        let (axis, start, pitch, edge, far_edge) = match of_rows {
            true => (&self.rows, layout.top, layout.cell.1, layout.left, layout.right),
            false => (&self.columns, layout.left, layout.cell.0, layout.top, layout.bottom),
        };
        let point = |along: i32, across: i32| if of_rows { (across, along) } else { (along, across) };
        let lengthwise = |text: &str, size, colour, along: i32, across: i32| {
            let style = label(size, colour, HPos::Center);
            let style = if of_rows { style.transform(FontTransform::Rotate270) } else { style };
            area.draw_text(&printable(text), &style, point(along, across))
        };

        let tick_length = if of_rows { TICK_SIZE as i32 } else { axis.widest_tick() + 8 };
        let stride = ((tick_length + pitch - 1) / pitch).max(1) as usize;
        let (align, inset) = if of_rows { (HPos::Right, 10) } else { (HPos::Center, BAND / 2) };
        for (index, tick) in axis.ticks.iter().enumerate().step_by(stride.next_power_of_two()) {
            let at = point(start + index as i32 * pitch + pitch / 2, edge - inset);
            area.draw_text(&printable(tick), &label(TICK_SIZE, INK, align), at)?;
        }

        let mut across = edge - if of_rows { axis.widest_tick() + 18 } else { BAND + 2 };
        for (level, spans) in axis.levels.iter().enumerate() {
            for Span { range, name } in spans {
                let (from, to) = (start + range.start as i32 * pitch, start + range.end as i32 * pitch);
                area.draw(&PathElement::new([point(from + 3, across), point(to - 3, across)], MUTED))?;
                let short = name.split_once(' ').map_or(name.as_str(), |(_, rest)| rest);
                if let Some(text) = [name, short].into_iter().find(|text| text_width(text, TICK_SIZE) < to - from) {
                    lengthwise(text, TICK_SIZE, MUTED, (from + to) / 2, across - 13)?;
                }
                if range.start > 0 {
                    let thickness = if layout.numbered { 2 + 2 * level as i32 } else { 1 + level as i32 };
                    let near = from - thickness / 2;
                    area.draw(&Rectangle::new([point(near, edge), point(near + thickness, far_edge)], INK.filled()))?;
                }
            }
            across -= BAND;
        }
        lengthwise(&axis.title, 22, INK, start + pitch * axis.ticks.len() as i32 / 2, across - 14)
    }

    fn draw_bar<B: DrawingBackend>(&self, area: &Area<B>, layout: &Layout) -> Drawn<B> {
        let (left, length, range) = (layout.right + 30, layout.bar_bottom - layout.top, self.range());
        for y in (0..length).step_by(3) {
            let corners = [(left, layout.top + y), (left + BAR_WIDTH, layout.top + length.min(y + 4))];
            area.draw(&Rectangle::new(corners, self.colour(1.0 - f64::from(y) / f64::from(length)).filled()))?;
        }
        let ticks = match self.scale {
            Scale::AroundOne => vec![0.5, 0.75, 1.0, 1.5, 2.0],
            _ => plotters::coord::ranged1d::Ranged::key_points(
                &plotters::coord::types::RangedCoordf64::from(range.0..range.1),
                7usize,
            ),
        };
        for tick in ticks {
            let y = layout.bar_bottom - (self.height_on_bar(tick, range) * f64::from(length)) as i32;
            area.draw(&PathElement::new([(left + BAR_WIDTH, y), (left + BAR_WIDTH + 5, y)], INK))?;
            let text = ((tick * 1e6).round() / 1e6).to_string();
            area.draw_text(&text, &label(TICK_SIZE, INK, HPos::Left), (left + BAR_WIDTH + 9, y))?;
        }
        area.draw_text(&self.unit, &label(NUMBER_SIZE, INK, HPos::Left), (left, layout.top - 22))?;
        if self.cells.iter().any(|cell| matches!(cell, Cell::Unmeasured(_))) {
            let y = layout.bar_bottom + 22;
            area.draw(&Rectangle::new([(layout.left, y - 9), (layout.left + 18, y + 9)], GRID.filled()))?;
            area.draw_text("not measured", &label(TICK_SIZE, MUTED, HPos::Left), (layout.left + 26, y))?;
        }
        Ok(())
    }
}

impl Figure for Heatmap {
    fn size(&self) -> (u32, u32) {
        let layout = self.layout();
        let legend = text_width(&self.unit, NUMBER_SIZE).max(BAR_WIDTH + 60);
        ((layout.right + 30 + legend + MARGIN) as u32, (layout.bar_bottom + 44) as u32)
    }

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B> {
        let layout = self.layout();
        self.draw_cells(area, &layout)?;
        self.draw_axis(area, &layout, true)?;
        self.draw_axis(area, &layout, false)?;
        self.draw_bar(area, &layout)
    }
}
