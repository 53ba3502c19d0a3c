//! What `collbench doctor` prints.

use itertools::Itertools;
use serde_json::json;

use super::table::Table;
use super::terminal;
use crate::platform::{CheckReport, CheckStatus};
use crate::record::Verdict;
use crate::topology::PlacedGpu;

pub fn json(gpus: &[PlacedGpu<'_>], report: &CheckReport, verdict: Verdict) -> String {
    let device = |(rank, gpu): (usize, &PlacedGpu<'_>)| json!({"rank": rank, "host": gpu.host.name, "bus_id": gpu.part.bus_id, "model": gpu.part.model});
    let devices = gpus.iter().enumerate().map(device).collect_vec();
    let CheckReport { checks, findings } = report;
    format!("{:#}\n", json!({"verdict": verdict, "devices": devices, "checks": checks, "findings": findings}))
}

pub fn text(gpus: &[PlacedGpu<'_>], report: &CheckReport, verdict: Verdict) -> String {
    let mut sections = Vec::new();
    for (host, checks) in &report.checks.iter().sorted_by_key(|check| &check.host).chunk_by(|check| &check.host) {
        let title =
            format!("{}: {} GPUs", host.escape_debug(), gpus.iter().filter(|gpu| gpu.host.name == *host).count());
        let rows = checks.map(|check| vec![check.name.to_string(), check.status.to_string()]).collect();
        sections.push(Table { rows, ..Table::new("checks", title, &["check", "result"]) }.text());
    }
    let conclusion = terminal::conclusion(&report.findings, verdict);
    format!("{}{}{}\n", sections.join("\n"), conclusion.trim_end(), coverage(report))
}

/// The end of the verdict's line, since a source that says little passes easily.
fn coverage(CheckReport { checks, .. }: &CheckReport) -> String {
    let (all, unknown) = (checks.len(), checks.iter().filter(|check| check.status == CheckStatus::Unknown).count());
    match unknown {
        0 => String::new(),
        _ => format!(", on only {} of {all} checks: the source lacks the facts for the other {unknown}", all - unknown),
    }
}
