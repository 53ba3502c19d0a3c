//! The report's first page, which stands alone: the server, the parts to touch, the four blocks and the platform.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::document::{Block, Fact, MAX_ROWS, Section};
use super::grid::{Grid, MAX_RANKS_IN_A_GRID};
use crate::record::{CheckName, CheckStatus, Origin, Record, Suite};
use crate::render::table::Table;
use crate::render::{ReportModel, burn};
use crate::topology::Server;
use crate::units::{Bytes, counted, named_ranks};

/// More would push the four blocks off the page.
const MAX_PARTS: usize = 12;
/// Of a fact that differs from host to host.
const MAX_VALUES: usize = 4;
const UNKNOWN: &str = "unknown";
/// The versions that name the driver, each with its name in print.
const DRIVERS: [(&str, &str); 5] =
    [("amdgpu", "amdgpu"), ("rocm", "ROCm"), ("nvidia", "NVIDIA"), ("cuda", "CUDA"), ("kernel", "Linux")];

/// Each value once, or the first few of many.
fn distinct(values: impl Iterator<Item = String>) -> Option<String> {
    let values = values.unique().collect_vec();
    let more =
        if values.len() > MAX_VALUES { format!(" and {} more", values.len() - MAX_VALUES) } else { String::new() };
    (!values.is_empty()).then(|| values.iter().take(MAX_VALUES).join("; ") + &more)
}

/// The host, its chassis and its serial, which the signature page repeats.
pub fn server_facts(record: &Record) -> Vec<Fact> {
    let of_servers = |fact: fn(&Server) -> Option<String>| distinct(record.servers.iter().filter_map(fact));
    let may_lack_root = record.servers.iter().any(|server| server.model.is_some());
    let no_serial = if may_lack_root { "unknown: not set, or read without root" } else { UNKNOWN };
    vec![
        ("Host", distinct(record.devices.iter().map(|device| device.id.host.clone())).unwrap_or(UNKNOWN.to_owned())),
        ("Chassis", of_servers(|server| server.model.clone()).unwrap_or(UNKNOWN.to_owned())),
        ("Serial", of_servers(|server| server.serial.clone()).unwrap_or(no_serial.to_owned())),
    ]
}

pub fn facts(record: &Record) -> Vec<Fact> {
    let of_servers = |fact: fn(&Server) -> Option<String>| distinct(record.servers.iter().filter_map(fact));
    let cpu = |server: &Server| {
        let count = server.sockets.filter(|sockets| *sockets > 1).map(|sockets| format!("{sockets} × "));
        Some(count.unwrap_or_default() + server.cpu.as_ref()?)
    };
    let memory = |server: &Server| Some(format!("{:.0} GiB", server.memory?.as_f64() / Bytes::mib(1024).as_f64()));
    let drivers = DRIVERS.iter().filter_map(|(key, name)| Some(format!("{name} {}", record.versions.get(*key)?)));
    let in_utc = |time: &String| time.replacen('T', " ", 1).replace('Z', " UTC");
    let mut facts = vec![
        ("BIOS", of_servers(|server| server.bios.clone())),
        ("CPU", of_servers(cpu)),
        ("Memory", of_servers(memory)),
        ("Cards", Some(cards(record))),
        ("Driver", drivers.reduce(|list, next| format!("{list}, {next}"))),
        ("Tool", Some(format!("collbench {}, {}", record.collbench, record.backend))),
    ];
    if record.origin == Origin::Imported {
        facts.push(("Imported", Some(in_utc(&record.started))));
    } else {
        facts.extend([("Start", Some(in_utc(&record.started))), ("End", record.ended.as_ref().map(in_utc))]);
    }
    let facts = facts.into_iter().map(|(name, value)| (name, value.unwrap_or(UNKNOWN.to_owned())));
    server_facts(record).into_iter().chain(facts).collect()
}

fn cards(record: &Record) -> String {
    let models = record.devices.iter().filter_map(|device| device.details.model.as_ref()).counts();
    let mut cards = match distinct(models.iter().sorted().map(|(model, count)| format!("{count} × {model}"))) {
        _ if record.on_cpus() => format!("none: {}", counted(record.devices.len(), "CPU rank")),
        Some(models) => models,
        None => record.devices.len().to_string(),
    };
    if !record.excluded.is_empty() {
        cards += &format!("; not tested: {}", named_ranks(&record.excluded));
    }
    cards
}

pub fn section<'a>(model: &ReportModel) -> Section<'a> {
    let ReportModel { record, brief, .. } = model;
    let mut section = Section::new("Summary");
    record.annotations.notes.iter().for_each(|note| section.paragraph(format!("Note: {note}")));
    match &brief.parts {
        Some(parts) => section.start_of_table(parts, MAX_PARTS, "csv/parts.csv"),
        None => section.paragraph("No part needs attention."),
    }
    let names_a_part = record.findings.iter().any(|finding| !finding.parts.is_empty());
    let has_slots = record.devices.iter().any(|device| record.names().slot_of_device(device).is_some());
    if names_a_part && !has_slots && !record.on_cpus() {
        section.paragraph(
            "The slots of this machine are not known. `collbench report --labels FILE` adds your names for them.",
        );
    }
    model.sustained.iter().for_each(|sustained| section.paragraph(sustained.in_words()));
    record.burn.iter().for_each(|burn| section.paragraph(burn::exposure(burn)));
    brief.cards.iter().for_each(|cards| section.table(cards));
    brief.links.iter().for_each(|links| section.blocks.push(in_two_columns(links)));
    let matrices = [(Suite::P2p, &brief.p2p), (Suite::Pairs, &brief.pairs)].map(|(suite, by_path)| {
        match model.matrices.iter().find(|matrix| matrix.suite == suite) {
            Some(matrix) if matrix.order.len() <= MAX_RANKS_IN_A_GRID => {
                Some(Block::Grid(Grid::of(record, &model.graph, matrix), matrix.readable_table()))
            }
            _ => by_path.clone().map(Block::Table),
        }
    });
    for pair in [matrices, [&brief.tiers, &brief.gemm].map(|table| table.clone().map(Block::Table))] {
        let blocks = pair.into_iter().flatten().collect_vec();
        section.blocks.extend((!blocks.is_empty()).then_some(Block::SideBySide(blocks)));
    }
    section.paragraph(platform(record));
    section
}

/// A long, narrow table.
fn in_two_columns<'a>(table: &Table) -> Block<'a> {
    let rows = &table.rows[..table.rows.len().min(MAX_ROWS)];
    let rest =
        if rows.len() < table.rows.len() { format!("; csv/{}.csv has them all", table.name) } else { String::new() };
    let titles = [table.title.clone(), format!("The links, continued{rest}")];
    let half =
        |(rows, title): (&[Vec<String>], String)| Block::Table(Table { rows: rows.to_vec(), title, ..table.clone() });
    Block::SideBySide(rows.chunks(rows.len().div_ceil(2).max(1)).zip(titles).map(half).collect())
}

/// Each check by its worst result on any host.
fn platform(record: &Record) -> String {
    let mut worst: BTreeMap<CheckName, CheckStatus> = BTreeMap::new();
    for check in &record.platform_checks {
        let status = worst.entry(check.name).or_insert(check.status);
        *status = check.status.max(*status);
    }
    let groups = [
        ("that passed", CheckStatus::Ok),
        ("with a remark only", CheckStatus::Info),
        ("that warn", CheckStatus::Warn),
        ("that FAILED", CheckStatus::Fail),
        ("that could not be made", CheckStatus::Unknown),
    ];
    let mut sentences = Vec::new();
    for (how, wanted) in groups {
        let names = worst.iter().filter(|(_, status)| **status == wanted).map(|(name, _)| name).join(", ");
        let subject = if sentences.is_empty() { "Platform checks" } else { "Those" };
        sentences.extend((!names.is_empty()).then(|| format!("{subject} {how}: {names}.")));
    }
    if sentences.is_empty() {
        return "The record has no results of platform checks, such as ACS and BARs. `collbench doctor` makes them."
            .to_owned();
    }
    sentences.join(" ")
}
