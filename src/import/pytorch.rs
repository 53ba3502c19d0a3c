//! The CSV of the PyTorch cross-check.

use anyhow::{Context, Result};

use super::gemm::{Fields, measurement, shape};
use super::grid::device_number;
use super::log::{Gpu, Log};
use super::sheet;
use crate::record::{Measurement, Tool};
use crate::work::{DataType, GemmSpec, Layout};

pub fn read(text: &str) -> Result<Vec<Log>> {
    let is_header = |line: String| ["tunableop", "time_us", "tflops"].iter().all(|name| line.contains(name));
    if !text.lines().take(sheet::SAMPLED_LINES).map(str::to_lowercase).any(is_header) {
        return Ok(Vec::new());
    }
    let mut log = Log::new(Tool::Pytorch);
    let mut names: Vec<String> = Vec::new();
    let mut devices = Vec::new();
    for line in sheet::lines(text)? {
        if line.fields.iter().any(|field| field.eq_ignore_ascii_case("tunableop")) {
            names = line.fields.iter().map(str::to_lowercase).collect();
        } else if (2..names.len()).contains(&line.fields.len()) {
            log.missing.push(format!("the row on line {} is not whole", line.number));
        } else if !names.is_empty() && line.fields.iter().filter(|field| !field.is_empty()).count() > 2 {
            let fields = names.iter().map(String::as_str).zip(&line.fields).collect();
            pytorch_row(&fields, &mut devices, &mut log).with_context(|| {
                format!("line {}: a row needs a device, a type, a layout, sizes, a time and a rate", line.number)
            })?;
        }
    }
    Ok(vec![log])
}

/// `devices` holds the host and the ordinal of each rank so far.
fn pytorch_row(fields: &Fields, devices: &mut Vec<(String, String)>, log: &mut Log) -> Option<()> {
    let device = ((*fields.get("host")?).to_owned(), (*fields.get("device")?).to_owned());
    let rank = devices.iter().position(|known| *known == device).unwrap_or(devices.len());
    if rank == devices.len() {
        let bus_id = fields.get("bus_id").and_then(|address| super::log::bus_id(address));
        let number = device_number(device.1.trim_start_matches("cuda:")).unwrap_or(rank);
        log.gpus.push(Gpu { host: Some(device.0.clone()), ..Gpu::described(number, fields.get("model")?, bus_id) });
        devices.push(device);
    }
    let dtype = DataType::named(fields.get("dtype")?)?;
    let spec =
        GemmSpec { layout: Layout::named(fields.get("layout")?)?, ..GemmSpec::new(dtype, shape(fields, "batch")?) };
    let result =
        measurement(rank, Ok(spec), sheet::figure(fields.get("tflops")?)?, sheet::figure(fields.get("time_us")?)?);
    let tuned = ["1", "true", "yes", "on"].contains(&fields.get("tunableop")?.to_lowercase().as_str());
    let label = Some(if tuned { "PyTorch with TunableOp" } else { "PyTorch" }.to_owned());
    log.measurements.push(Measurement { method: label.clone(), label, ..result });
    Some(())
}
