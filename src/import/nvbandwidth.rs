//! nvbandwidth, as text and as JSON.
//!
//! A row is the GPU that does the work, whichever way the title's arrow points: it is the source in a `write` test and
//! the destination in a `read` test.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::grid::{Cell, Grid, device_number};
use super::log::{Gpu, Log, Series, bus_id};
use super::values::{json_documents, json_items, json_word};
use crate::record::{CopyDirection, IncidentKind, Suite, Tool};
use crate::text::pattern;
use crate::units::Bytes;

const TOOL: &str = "nvbandwidth";
const NANOSECONDS_PER_MICROSECOND: f64 = 1e3;

/// Where each test is filed. Of several tests for one place, the first that the log has is taken.
const TESTS: [(&str, Suite, Option<CopyDirection>); 13] = [
    ("device_to_device_memcpy_write_ce", Suite::P2p, None),
    ("device_to_device_memcpy_read_ce", Suite::P2pPull, None),
    ("device_to_device_memcpy_write_sm", Suite::P2pKernel, None),
    ("device_to_device_memcpy_read_sm", Suite::P2pPull, None),
    ("device_to_device_bidirectional_memcpy_write_ce", Suite::P2pBidir, None),
    ("device_to_device_bidirectional_memcpy_read_ce", Suite::P2pBidir, None),
    ("device_to_device_bidirectional_memcpy_write_sm", Suite::P2pBidir, None),
    ("device_to_device_bidirectional_memcpy_read_sm", Suite::P2pBidir, None),
    ("device_to_device_latency_sm", Suite::P2pLatency, None),
    ("host_to_device_memcpy_ce", Suite::HostCopy, Some(CopyDirection::HostToDevice)),
    ("device_to_host_memcpy_ce", Suite::HostCopy, Some(CopyDirection::DeviceToHost)),
    ("host_to_device_memcpy_sm", Suite::HostCopy, Some(CopyDirection::HostToDevice)),
    ("device_to_host_memcpy_sm", Suite::HostCopy, Some(CopyDirection::DeviceToHost)),
];

struct Test {
    name: String,
    grid: Grid,
    /// Since version 0.6 a two-way test prints each direction and then their total.
    is_total: bool,
}

pub fn read(text: &str) -> Result<Vec<Log>> {
    if text.contains("\"nvbandwidth\"") && text.contains('{') {
        return Ok(json_documents(text)?.iter().filter_map(|document| document.get(TOOL)).map(from_json).collect());
    }
    let recognised = ["nvbandwidth Version", "(column)", "_memcpy_"].iter().any(|mark| text.contains(mark))
        && pattern!(r"nvbandwidth Version|GPU\(column\)|(?:Running|SUM) \w+_memcpy_").is_match(text);
    Ok(if recognised { vec![from_text(text)] } else { Vec::new() })
}

fn from_text(text: &str) -> Log {
    let mut log = Log::new(Tool::Nvbandwidth);
    log.version(TOOL, pattern!(r"nvbandwidth Version: (.+)"), text);
    log.version("driver", pattern!(r"(?m)^\s*Driver Version: (.+)"), text);
    log.version("cuda", pattern!(r"CUDA Runtime Version: (.+)"), text);
    let lines: Vec<&str> = text.lines().collect();
    let (mut tests, mut waived) = (Vec::new(), Vec::new());
    // The test that is running, and whether it has printed all that it should.
    let mut running: Option<(&str, bool)> = None;
    for (index, line) in lines.iter().enumerate() {
        if let Some(gpu) = listed_gpu(line) {
            log.list(gpu);
        } else if let Some(name) = pattern!(r"^\s*[Rr]unning (\w+_\w+)").captures(line).and_then(|found| found.get(1)) {
            require_result(running.replace((name.as_str(), false)), &mut log);
        } else if let Some(found) = pattern!(r"^\s*Waiv\w+:? ?(\w*)").captures(line) {
            let unfinished = running.take().filter(|(_, finished)| !finished).map(|(name, _)| name);
            waived.push(unfinished.unwrap_or(&found[1]).to_owned());
        } else if line.trim_start().starts_with("ERROR") {
            log.incident(IncidentKind::Error, vec![line.trim().to_owned()]);
        } else if line.contains("(column)") || line.contains("Gpus total") || line.contains("Bisect benchmarking") {
            if pattern!(r"(?:Read|Write)[12]").is_match(line) {
                continue;
            }
            let grid = Grid::under(text, &lines, index);
            let announced = running.filter(|(_, finished)| !finished).map(|(name, _)| name.to_owned());
            let name = announced.or_else(|| summed_name(&lines[index + 1..])).unwrap_or_else(|| guess(line, &grid));
            running = running.map(|(name, _)| (name, true));
            tests.push(Test { name, grid, is_total: line.contains("Total") });
        }
    }
    require_result(running, &mut log);
    if text
        .rfind("nvbandwidth Version")
        .is_some_and(|at| !text[at..].contains("(column)") && !text[at..].contains("Waiv"))
    {
        log.missing.push("the last run printed no result".to_owned());
    }
    file_tests(&tests, &waived, &mut log);
    log
}

fn require_result(test: Option<(&str, bool)>, log: &mut Log) {
    if let Some((name, false)) = test {
        log.missing.push(format!("{name} started, and printed no result"));
    }
}

/// The name on the `SUM` line that follows a matrix.
fn summed_name(following: &[&str]) -> Option<String> {
    let mut section = following.iter().take_while(|line| !line.contains("(column)"));
    section.find_map(|line| Some(line.trim_start().strip_prefix("SUM ")?.split(' ').next()?.to_owned()))
}

/// The test of a fragment that has only its title.
fn guess(title: &str, grid: &Grid) -> String {
    let engine = if title.contains(" SM ") { "sm" } else { "ce" };
    let arrow = ["<->", "<-", "->"].into_iter().find(|arrow| title.contains(arrow));
    let one_row = grid.rows.len() == 1 && grid.get([0, 0]).and_then(Cell::figure).is_some_and(|value| value > 0.0);
    match (title.contains("CPU(row)"), arrow) {
        (true, Some("->")) => format!("host_to_device_memcpy_{engine}"),
        (true, Some("<-")) => format!("device_to_host_memcpy_{engine}"),
        (false, _) if title.contains("Latency") => "device_to_device_latency_sm".to_owned(),
        (false, Some("<->")) => format!("device_to_device_bidirectional_memcpy_write_{engine}"),
        (false, Some("<-")) if !one_row => format!("device_to_device_memcpy_write_{engine}"),
        (false, Some("->")) if !one_row => format!("device_to_device_memcpy_read_{engine}"),
        _ => format!("`{}`", title.trim()),
    }
}

/// `Device 0: name (00000000:18:00)`, or `Process 03 (host): device 1: name (...)` in a multi-node run.
fn listed_gpu(line: &str) -> Option<Gpu> {
    let found = pattern!(
        r"^\s*(?:Process (\d+) \((\S+)\): device \d+|Device (\d+)): (.*?)(?: \(([0-9a-fA-F]+:\w\w:\w\w)\))?\s*$"
    )
    .captures(line)?;
    let number = device_number(found.get(1).or(found.get(3))?.as_str())?;
    let gpu = Gpu::described(number, &found[4], found.get(5).and_then(|address| bus_id(address.as_str())));
    Some(Gpu { host: found.get(2).map(|host| host.as_str().to_owned()), ..gpu })
}

fn from_json(root: &Value) -> Log {
    let mut log = Log::new(Tool::Nvbandwidth);
    for (name, key) in [(TOOL, "version"), ("driver", "Driver Version"), ("cuda", "CUDA Runtime Version")] {
        log.versions.extend(root.get(key).map(|version| (name.to_owned(), json_word(version))));
    }
    for entry in json_items(&root["GPU Device list"]) {
        listed_gpu(&format!("Device {}", json_word(entry))).into_iter().for_each(|gpu| log.list(gpu));
    }
    if let Some(error) = root.get("error") {
        log.incident(IncidentKind::Error, vec![json_word(error)]);
    }
    let (mut tests, mut waived) = (Vec::new(), Vec::new());
    for case in json_items(&root["testcases"]) {
        let name = json_word(&case["name"]);
        match case["status"].as_str() {
            Some("Waived") => waived.push(name),
            Some("Running") => require_result(Some((&name, false)), &mut log),
            Some("Passed") => {
                let cells = |row: &Value| json_items(row).iter().map(|cell| Cell::parse(&json_word(cell))).collect();
                let rows: Vec<Vec<Cell>> = json_items(&case["bandwidth_matrix"]).iter().filter_map(cells).collect();
                tests.push(json_test(name, rows));
            }
            _ => log.incident(IncidentKind::Error, vec![format!("{name}: {} {}", case["status"], case["error"])]),
        }
    }
    file_tests(&tests, &waived, &mut log);
    log
}

/// A two-way test's three matrices are stacked in one list, with the total last.
fn json_test(name: String, mut rows: Vec<Vec<Cell>>) -> Test {
    let width = rows.first().map_or(0, Vec::len);
    let is_total = name.contains("bidirectional") && rows.len() == 3 * width;
    rows.drain(..if is_total { 2 * width } else { 0 });
    let rows = rows.into_iter().enumerate().filter(|(_, cells)| cells.len() == width).collect();
    Test { name, grid: Grid { columns: (0..width).collect(), rows }, is_total }
}

fn file_tests(tests: &[Test], waived: &[String], log: &mut Log) {
    let plain_name = |test: &Test| test.name.trim_start_matches("multinode_").to_owned();
    let present = TESTS.iter().filter(|(name, ..)| tests.iter().any(|test| plain_name(test) == *name));
    let taken: Vec<_> = present.unique_by(|(_, suite, direction)| (*suite, *direction)).collect();
    let mut left_out = Vec::new();
    for test in tests {
        test.grid.columns.iter().for_each(|number| _ = log.rank(*number));
        match taken.iter().find(|(name, ..)| plain_name(test) == *name) {
            Some((_, suite, direction)) => file_test(test, *suite, *direction, log),
            None => left_out.push(&test.name),
        }
    }
    if !left_out.is_empty() {
        log.skipped.push(format!("not imported: {}", left_out.iter().unique().join(", ")));
    }
    if !waived.is_empty() {
        let names = waived.iter().map(|name| if name.is_empty() { "a test" } else { name }).unique().join(", ");
        log.skipped.push(format!("waived by nvbandwidth: {names}"));
    }
    // The peer tests are waived when no GPU can reach another.
    if waived.iter().any(|name| name.starts_with("device_to_device_memcpy")) {
        let numbers: Vec<usize> = log.gpus.iter().map(|gpu| gpu.number).collect();
        numbers.iter().cartesian_product(&numbers).for_each(|(from, to)| log.deny([*from, *to]));
    }
}

fn file_test(test: &Test, suite: Suite, direction: Option<CopyDirection>, log: &mut Log) {
    let Test { name, grid, is_total } = test;
    grid.require_rows(if direction.is_some() { 1 } else { grid.columns.len() }, name, log);
    let series = Series { suite, bytes: Bytes(0), method: Some(name.clone()), checked: false };
    for ([row, column], cell) in grid.cells() {
        // Old versions print 0.00 where new ones print N/A.
        match (cell.figure().filter(|value| *value > 0.0), direction) {
            (value, Some(direction)) => log.host_copy(&series, column, direction, value.unwrap_or(0.0)),
            (None, None) => log.deny([row, column]),
            (Some(value), None) => match suite {
                Suite::P2pPull => log.copy(&series, [column, row], value),
                Suite::P2pLatency => log.copy(&series, [column, row], value / NANOSECONDS_PER_MICROSECOND),
                // Before there was a total, a cell of a copy-engine test held one of the two directions.
                Suite::P2pBidir if !is_total && name.ends_with("_ce") => {
                    if let Some(back) = grid.get([column, row]).and_then(Cell::figure) {
                        log.copy(&series, [row, column], value + back);
                    }
                }
                _ => log.copy(&series, [row, column], value),
            },
        }
    }
}
