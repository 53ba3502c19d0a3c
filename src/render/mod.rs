//! Records and topologies to bytes. Nothing here measures, judges or touches a file.

mod bars;
mod checklist;
pub mod compute;
pub mod figure;
pub mod heatmap;
mod junit;
mod listing;
pub mod matrix;
mod nccl_log;
pub mod plan;
pub mod prediction;
mod prometheus;
pub mod report;
mod soak;
mod sweep;
pub mod table;
pub mod telemetry;
pub mod terminal;
pub mod topology;

use std::io::{self, Write};

use anyhow::Result;

use self::figure::{Caption, Picture};
use self::listing::Listing;
use self::matrix::Matrix;
use self::table::Table;
use crate::record::Record;

/// A larger record is written without indentation, which would double its size.
const MOST_MEASUREMENTS_INDENTED: usize = 20_000;

pub fn write_json(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, out);
    if record.measurements.len() <= MOST_MEASUREMENTS_INDENTED {
        serde_json::to_writer_pretty(&mut out, record)?;
    } else {
        serde_json::to_writer(&mut out, record)?;
    }
    out.write_all(b"\n").and_then(|()| out.flush())
}

/// Every file of a run folder but `results.json` and the journal, by its path within the folder.
pub fn files(record: &Record) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    if !record.topology.hosts.is_empty() {
        files.push(("topology.yaml".to_owned(), crate::topology::to_yaml(&record.topology).into_bytes()));
    }
    let matrices = Matrix::all(record, &record.graph());
    let exact = matrices.iter().map(|matrix| matrix.table(|value| format!("{value:.4}"), ""));
    for mut table in exact.chain(tables(record)) {
        if let Some(corner) = table.header.first_mut().filter(|_| record.is_simulated()) {
            corner.push_str(" (SIMULATED)");
        }
        files.push((format!("csv/{}.csv", table.name), table.csv()?));
    }
    let pictures = pictures(record)?;
    files.extend(report::files(record, &pictures, &tables(record))?);
    files.push(("junit.xml".to_owned(), junit::xml(record).into_bytes()));
    files.push(("metrics.prom".to_owned(), prometheus::text(record).into_bytes()));
    files.extend(pictures.iter().flat_map(Picture::files));
    Ok(files)
}

/// Every table but the matrices.
pub fn tables(record: &Record) -> Vec<Table> {
    let listings = Listing::all(record);
    listings
        .iter()
        .map(Listing::table)
        .chain(sweep::tables(record))
        .chain(soak::table(record))
        .chain(compute::tables(record))
        .chain(checklist::table(record))
        .collect()
}

pub fn pictures(record: &Record) -> Result<Vec<Picture>> {
    let mut pictures = Vec::from_iter(topology::of_record(record)?);
    for matrix in Matrix::all(record, &record.graph()) {
        pictures.extend(matrix.pictures()?);
    }
    for listing in Listing::all(record) {
        pictures.push(listing.picture()?);
    }
    pictures.extend(sweep::picture(record)?);
    pictures.extend(compute::pictures(record)?);
    pictures.extend(telemetry::picture(&record.telemetry, &record.findings, &Caption::of(record, "Sensors", ""))?);
    Ok(pictures)
}
