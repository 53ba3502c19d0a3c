//! `collbench doctor`: check a platform's settings.

use anyhow::Result;

use crate::diagnose::stack::known_problems;
use crate::platform::{self, CheckName, CheckReport};
use crate::record::Verdict;
use crate::render;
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

impl Args {
    pub fn execute(self) -> Result<u8> {
        let reading = source::read(self.source.as_deref())?;
        let mut report = platform::run_checks(&reading, self.gpus)?;
        check_stack(&reading, self.source.is_none(), &mut report);
        let gpus = reading.machine.gpus_in_bus_order();
        let devices = reading.machine.ids_in_bus_order();
        for finding in &mut report.findings {
            finding.ranks = reading.machine.ranks_under(&finding.links, &devices);
        }
        let verdict = Verdict::of(&report.findings, true);
        let render = if self.json { render::doctor::json } else { render::doctor::text };
        super::print(&render(&gpus, &report, verdict));
        Ok(verdict.exit_code())
    }
}

/// Our environment says something only of this machine.
fn check_stack(reading: &Reading, is_this_machine: bool, report: &mut CheckReport) {
    let variables = crate::os::environment().filter(|_| is_this_machine).collect();
    let inventory = &reading.inventory;
    let versions = inventory.versions();
    let findings = known_problems(&inventory.architectures(), &versions, &variables);
    let is_known = versions.contains_key("rocm") || !findings.is_empty();
    if let Some(host) = reading.machine.hosts.first() {
        report.add(&host.name, CheckName::KnownProblems, is_known.then_some(findings));
    }
}
