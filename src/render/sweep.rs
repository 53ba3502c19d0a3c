//! A sweep as a table with percentiles, and as a curve.

use anyhow::Result;
use itertools::Itertools;
use plotters::prelude::*;

use super::figure::{Area, Caption, Drawn, Figure, GRID, INK, MARGIN, Picture, SERIES, font, printable};
use super::table::{Table, why_unmeasured};
use crate::record::{Curve, Origin, Record};
use crate::stats::quantile;
use crate::units::{Bytes, figure};

pub fn fit_in_words(curve: &Curve) -> Option<String> {
    let fit = curve.fit()?;
    Some(format!("fits time = {} us + size / {} GB/s (algbw)", figure(fit.latency_us), figure(fit.bandwidth)))
}

pub fn tables(record: &Record) -> Vec<Table> {
    let header =
        ["curve", "bytes", "time us", "algbw GB/s", "busbw GB/s", "expected GB/s", "p50 us", "p95 us", "p99 us"];
    let mut sizes = Table::new("sweep", "Sweep", &header);
    let mut fits =
        Table::new("sweep-fit", "Sweep, fitted as latency + size / bandwidth", &["curve", "latency us", "algbw GB/s"]);
    for curve in record.curves() {
        for point in &curve.points {
            let percentile = |share| quantile(point.samples_us.iter().map(|time| f64::from(*time)), share);
            let figures = [
                point.time_us,
                point.algorithm_bandwidth(),
                point.value,
                point.expected,
                percentile(0.5),
                percentile(0.95),
                percentile(0.99),
            ];
            let blank = if point.value.is_some() { "-" } else { why_unmeasured(point) };
            let figures = figures.map(|value| value.map_or(blank.to_owned(), figure));
            sizes.rows.push([curve.name.clone(), point.bytes.0.to_string()].into_iter().chain(figures).collect());
        }
        fits.rows
            .extend(curve.fit().map(|fit| vec![curve.name.clone(), figure(fit.latency_us), figure(fit.bandwidth)]));
    }
    [sizes, fits].into_iter().filter(|table| !table.rows.is_empty()).collect()
}

pub fn picture(record: &Record) -> Result<Option<Picture>> {
    let curves = record.curves();
    let points = |curve: &Curve| {
        curve
            .points
            .iter()
            .filter_map(|point| Some((point.bytes.as_f64().max(1.0).log2(), point.bandwidth()?)))
            .collect_vec()
    };
    let lines =
        curves.iter().map(|curve| (printable(&curve.name), points(curve))).filter(|(_, points)| !points.is_empty());
    let lines = lines.take(2 * SERIES.len()).collect_vec();
    if lines.is_empty() {
        return Ok(None);
    }
    let shown = (lines.len() < curves.len()).then(|| format!("the first {} of {} curves", lines.len(), curves.len()));
    let fit = fit_in_words(&curves[0]).filter(|_| record.origin != Origin::Imported || curves.len() <= 2);
    let method = fit.map(|fit| format!("The first curve {fit}")).into_iter().chain(shown).join(" · ");
    Picture::new("sweep", &Caption::of(record, "Bandwidth by message size", method), &Lines(lines)).map(Some)
}

/// Each line's points are log2 of the size, and the bandwidth.
struct Lines(Vec<(String, Vec<(f64, f64)>)>);

impl Figure for Lines {
    fn size(&self) -> (u32, u32) {
        (1200, 680)
    }

    fn draw<B: DrawingBackend>(&self, area: &Area<B>) -> Drawn<B> {
        let points = || self.0.iter().flat_map(|(_, points)| points);
        let (smallest, largest) = points().map(|(size, _)| *size).minmax().into_option().unwrap_or((0.0, 1.0));
        let highest = points().map(|(_, bandwidth)| *bandwidth).fold(1e-6, f64::max);
        // The room above the curves is for the legend.
        let mut chart =
            ChartBuilder::on(area).margin(MARGIN).x_label_area_size(64).y_label_area_size(84).build_cartesian_2d(
                smallest.floor() - 0.5..largest.ceil() + 0.5,
                0.0..highest * (1.12 + 0.065 * self.0.len() as f64),
            )?;
        chart
            .configure_mesh()
            .x_labels((largest - smallest + 2.0).min(12.0) as usize)
            .x_label_formatter(&|size| Bytes(size.exp2().round() as u64).to_string())
            .x_desc("Message size")
            .y_desc("Bus bandwidth, GB/s")
            .label_style(font(19).color(&INK))
            .axis_desc_style(font(22).color(&INK))
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .draw()?;
        for (index, (name, points)) in self.0.iter().enumerate() {
            let colour = SERIES[index % SERIES.len()];
            let style = colour.stroke_width(if index < SERIES.len() { 3 } else { 1 });
            let line = chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            chart.draw_series(points.iter().map(|point| Circle::new(*point, 4, colour.filled())))?;
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(font(19))
            .background_style(WHITE.mix(0.85))
            .border_style(GRID)
            .draw()
    }
}
