//! `collbench topo`: show a topology, or write it to files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::record::Finding;
use crate::render::figure::Caption;
use crate::render::topology as render;
use crate::topology::{Machine, source, to_yaml};
use crate::{platform, text};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("form"))]
pub struct Args {
    /// A built-in name, YAML, a folder that holds sys/, a snapshot, hwloc or NCCL XML, or lspci's text
    /// [default: this machine]
    source: Option<String>,
    /// Print the GPUs, paths and groups as JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Print YAML, to edit and give to --topology
    #[arg(long, group = "form")]
    yaml: bool,
    /// Print Graphviz's DOT
    #[arg(long, group = "form")]
    dot: bool,
    /// Also write a .yaml, .dot, .png or .svg file; may be repeated
    #[arg(short, long, value_name = "FILE")]
    out: Vec<PathBuf>,
}

impl Args {
    pub fn execute(self) -> Result<u8> {
        let reading = source::read(self.source.as_deref())?;
        let (machine, findings) = (&reading.machine, platform::run_checks(&reading, None)?.findings);
        for path in &self.out {
            text::save(path, file(path, machine, &findings)?)?;
        }
        super::print(&match self {
            Self { json: true, .. } => format!("{:#}\n", render::json(machine)),
            Self { yaml: true, .. } => to_yaml(machine),
            Self { dot: true, .. } => render::dot(machine, &findings),
            _ => render::text(machine, &findings),
        });
        Ok(0)
    }
}

fn file(path: &Path, machine: &Machine, findings: &[Finding]) -> Result<Vec<u8>> {
    let picture = || {
        let name = machine.name.as_ref().or(machine.hosts.first().map(|host| &host.name));
        let caption = Caption { title: format!("Topology of {}", name.map_or("nothing", |n| n)), ..Caption::default() };
        let devices = machine.ids_in_bus_order();
        render::picture(machine, &devices, findings, caption)
    };
    Ok(match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "yaml" | "yml" => to_yaml(machine).into_bytes(),
        "dot" | "gv" => render::dot(machine, findings).into_bytes(),
        "png" => picture()?.png,
        "svg" => picture()?.svg.into_bytes(),
        _ => bail!("cannot tell what to write to {}: end its name in .yaml, .dot, .png or .svg", path.display()),
    })
}
