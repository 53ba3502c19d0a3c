//! A record laid out once as matrices and tables, for the files, the report and the terminal to share.

use anyhow::Result;

use super::figure::{Caption, Picture};
use super::listing::Listing;
use super::matrix::Matrix;
use super::table::Table;
use super::{checklist, compute, junit, prometheus, report, soak, sweep, telemetry, topology};
use crate::record::Record;
use crate::topology::{Graph, to_yaml};

pub struct ReportModel<'a> {
    pub(super) record: &'a Record,
    pub(super) graph: Graph,
    pub(super) matrices: Vec<Matrix<'a>>,
    listings: Vec<Listing<'a>>,
    /// Every table but the matrices.
    pub(super) tables: Vec<Table>,
}

impl<'a> ReportModel<'a> {
    pub fn of(record: &'a Record) -> Self {
        let (graph, listings) = (record.graph(), Listing::all(record));
        let tables = itertools::chain!(
            listings.iter().map(Listing::table),
            sweep::tables(record),
            soak::table(record),
            compute::tables(record),
            checklist::table(record),
        );
        Self { record, matrices: Matrix::all(record, &graph), tables: tables.collect(), graph, listings }
    }

    /// Every file of a run folder but `results.json` and the journal, by its path within the folder.
    pub fn files(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let (record, mut files) = (self.record, Vec::new());
        if !record.topology.hosts.is_empty() {
            files.push(("topology.yaml".to_owned(), to_yaml(&record.topology).into_bytes()));
        }
        let exact = self.matrices.iter().map(Matrix::exact_table);
        for mut table in exact.chain(self.tables.iter().cloned()) {
            if let Some(corner) = table.header.first_mut() {
                corner.push_str(record.mark());
            }
            files.push((format!("csv/{}.csv", table.name), table.csv()?));
        }
        let pictures = self.pictures()?;
        files.extend(report::files(self, &pictures)?);
        files.push(("junit.xml".to_owned(), junit::xml(record)?.into_bytes()));
        files.push(("metrics.prom".to_owned(), prometheus::text(record).into_bytes()));
        files.extend(pictures.iter().flat_map(Picture::files));
        Ok(files)
    }

    fn pictures(&self) -> Result<Vec<Picture>> {
        let record = self.record;
        let mut pictures = Vec::from_iter(topology::of_record(record)?);
        for matrix in &self.matrices {
            pictures.extend(matrix.pictures()?);
        }
        for listing in &self.listings {
            pictures.push(listing.picture()?);
        }
        pictures.extend(sweep::picture(record)?);
        pictures.extend(compute::pictures(record)?);
        pictures.extend(telemetry::picture(&record.telemetry, &record.findings, &Caption::of(record, "Sensors", ""))?);
        Ok(pictures)
    }
}
