//! `collbench doctor`: check a platform's settings.

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use crate::diagnose::stack::known_problems;
use crate::platform::{self, Examination};
use crate::record::Verdict;
use crate::render::table::Table;
use crate::render::terminal;
use crate::topology::PlacedGpu;
use crate::topology::source::{self, Reading};

#[derive(clap::Args)]
pub struct Args {
    /// A built-in name, YAML, a folder that holds sys/, a snapshot, hwloc or NCCL XML, or lspci's text
    /// [default: this machine]
    source: Option<String>,
    /// Fail unless each host has this many GPUs
    #[arg(long, visible_alias = "expect-gpus", value_name = "COUNT")]
    gpus: Option<usize>,
    /// Print the verdict, devices, checks and findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<u8> {
    let reading = source::read(args.source.as_deref())?;
    let mut examination = platform::examine(&reading, args.gpus)?;
    check_stack(&reading, args.source.is_none(), &mut examination);
    let gpus = reading.machine.gpus_in_bus_order();
    let devices = reading.machine.ids_in_bus_order();
    for finding in &mut examination.findings {
        finding.ranks = reading.machine.ranks_under(&finding.links, &devices);
    }
    let verdict = Verdict::of(&examination.findings, true);
    super::print(&if args.json {
        as_json(&gpus, &examination, verdict)
    } else {
        as_text(&gpus, &examination, verdict)
    });
    Ok(verdict.exit_code())
}

/// Our environment says something only of this machine.
fn check_stack(reading: &Reading, is_this_machine: bool, examination: &mut Examination) {
    let variables = crate::os::environment().filter(|_| is_this_machine).collect();
    let inventory = &reading.inventory;
    let versions = inventory.versions();
    let findings = known_problems(&inventory.architectures(), &versions, &variables);
    let is_known = versions.contains_key("rocm") || !findings.is_empty();
    if let Some(host) = reading.machine.hosts.first() {
        examination.add(&host.name, "known problems", is_known.then_some(findings));
    }
}

fn as_json(gpus: &[PlacedGpu<'_>], examination: &Examination, verdict: Verdict) -> String {
    let device = |(rank, gpu): (usize, &PlacedGpu<'_>)| json!({"rank": rank, "host": gpu.host.name, "bus_id": gpu.part.bus_id, "model": gpu.part.model});
    let devices = gpus.iter().enumerate().map(device).collect_vec();
    let Examination { checks, findings } = examination;
    format!("{:#}\n", json!({"verdict": verdict, "devices": devices, "checks": checks, "findings": findings}))
}

fn as_text(gpus: &[PlacedGpu<'_>], examination: &Examination, verdict: Verdict) -> String {
    let mut sections = Vec::new();
    for (host, checks) in &examination.checks.iter().sorted_by_key(|check| &check.host).chunk_by(|check| &check.host) {
        let title =
            format!("{}: {} GPUs", host.escape_debug(), gpus.iter().filter(|gpu| gpu.host.name == *host).count());
        let rows = checks.map(|check| vec![check.name.to_owned(), check.status.clone()]).collect();
        sections.push(Table { rows, ..Table::new("checks", title, &["check", "result"]) }.text());
    }
    let conclusion = terminal::conclusion(&examination.findings, verdict);
    format!("{}{}{}\n", sections.join("\n"), conclusion.trim_end(), coverage(examination))
}

/// The end of the verdict's line, since a source that says little passes easily.
fn coverage(Examination { checks, .. }: &Examination) -> String {
    let (all, unknown) = (checks.len(), checks.iter().filter(|check| check.status == "unknown").count());
    match unknown {
        0 => String::new(),
        _ => format!(", on only {} of {all} checks: the source lacks the facts for the other {unknown}", all - unknown),
    }
}
