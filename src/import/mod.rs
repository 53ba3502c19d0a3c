//! Other tools' logs to a record. Each reader turns text into [`Log`]s, which `merge` joins into one.

mod collective_rows;
mod csv_matrix;
mod cuda_sample;
mod failure;
mod gemm;
mod grid;
mod hipblaslt;
mod join;
mod log;
mod merge;
mod nccl_json;
mod nccl_text;
mod nvbandwidth;
mod osu;
mod paste;
mod pytorch;
mod rocm_bandwidth;
pub mod shape_list;
mod sheet;
#[cfg(test)]
mod tests;
mod transferbench;
mod values;

use anyhow::{Context, Result, bail};

use crate::record::Record;
use crate::topology::Machine;
use log::Log;

pub const KNOWN_FORMATS: &str = "p2pBandwidthLatencyTest, nvbandwidth (text and JSON), rocm-bandwidth-test, \
    TransferBench, nccl-tests and rccl-tests (text and JSON), hipblaslt-bench, the PyTorch cross-check's CSV, \
    OSU micro-benchmarks, and a square CSV matrix of GB/s with sources as rows";

/// Returns no logs for text that is not its tool's.
type Reader = fn(&str) -> Result<Vec<Log>>;

/// Every reader sees the whole text, since one paste often holds the output of several tools. A bare CSV
/// matrix is tried only if none of these finds anything.
const READERS: [Reader; 9] = [
    cuda_sample::read,
    nvbandwidth::read,
    rocm_bandwidth::read,
    transferbench::read,
    nccl_text::read,
    nccl_json::read,
    osu::read,
    hipblaslt::read,
    pytorch::read,
];

/// The text of one file, and what to call it in messages.
pub struct Source {
    pub name: String,
    pub text: String,
}

/// One undiagnosed record of all the sources, with their GPUs placed on `topology` if there is one.
pub fn import(sources: &[Source], topology: Option<Machine>, command: String) -> Result<Record> {
    let mut logs = Vec::new();
    for Source { name, text } in sources {
        let found = read(text).with_context(|| format!("cannot import {name}"))?;
        logs.extend(found.into_iter().map(|log| log.finished(name)));
    }
    let mut record = merge::merge(logs, command);
    record.from_simulated_log = sources.iter().any(|source| source.text.contains("(SIMULATED)"));
    if let Some(machine) = topology {
        join::join(&mut record, machine)?;
    }
    Ok(record)
}

fn read(text: &str) -> Result<Vec<Log>> {
    let text = paste::clean(text);
    let mut logs = Vec::new();
    for reader in READERS {
        logs.extend(reader(&text)?);
    }
    if logs.is_empty() {
        logs.extend(csv_matrix::read(&text)?);
    }
    let explained = logs.iter().any(Log::has_wrong_data);
    let Some(last) = logs.last_mut() else { bail!("it is in no known format. The known formats: {KNOWN_FORMATS}") };
    failure::scan(&text, last, explained);
    Ok(logs)
}
