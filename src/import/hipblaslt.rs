//! hipblaslt-bench.

use anyhow::Result;

use super::gemm::{Fields, measurement, shape};
use super::grid::device_number;
use super::log::{Gpu, Log};
use super::values::number;
use crate::record::{Measurement, Status, Tool};
use crate::text::pattern;
use crate::work::{DataType, Epilogue, GemmSpec, Layout};

const GIGAFLOPS_PER_TERAFLOP: f64 = 1e3;

pub fn read(text: &str) -> Result<Vec<Log>> {
    if !text.contains("hipblaslt-Gflops") && !text.contains("hipBLASLt version:") {
        return Ok(Vec::new());
    }
    let mut log = Log::new(Tool::HipblasltBench);
    log.version("hipblaslt", pattern!(r"hipBLASLt version: (\S+)"), text);
    let (mut target, mut run_start, mut awaited) = (0, 0, false);
    let mut lines = text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty());
    while let Some((index, line)) = lines.next() {
        if let Some(found) = pattern!(r"(?:Target device ID is|--device)[ =](\d+)").captures(line) {
            target = device_number(&found[1]).unwrap_or(0);
        } else if let Some(found) = pattern!(r"^Device ID (\d+) : (.*?) ?(gfx\w+)?(?::\S+)?$").captures(line) {
            let architecture = found.get(3).map(|name| name.as_str().to_owned());
            if device_number(&found[1]) == Some(target) {
                log.list(Gpu { architecture, ..Gpu::described(target, &found[2], None) });
            }
        } else if line.starts_with("Is supported") || line.starts_with("hipBLASLt version") {
            (run_start, awaited) = (log.measurements.len(), true);
        } else if line.contains("hipblaslt-Gflops") {
            let names: Vec<&str> = line[line.find("transA").unwrap_or(0)..].split(',').map(str::trim).collect();
            let values: Vec<&str> =
                lines.next().map_or(Vec::new(), |(_, line)| line.split(',').map(str::trim).collect());
            let fields = names.iter().copied().zip(values.iter().copied()).collect();
            match solution(&fields, log.rank(target)).filter(|_| values.len() >= names.len()) {
                Some(solution) => keep_fastest(&mut log.measurements, run_start, solution),
                None => log.missing.push(format!("the result under line {} is not whole", index + 1)),
            }
            awaited = false;
        } else if line.starts_with("Winner") || line.contains("transA,") {
            awaited = true;
        }
    }
    log.missing.extend(awaited.then(|| "the log ends before its result".to_owned()));
    Ok(vec![log])
}

fn solution(fields: &Fields, rank: usize) -> Option<Measurement> {
    let layout = Layout::of(*fields.get("transA")? != "N", *fields.get("transB")? != "N");
    let (shape, output) = (shape(fields, "batch_count")?, *fields.get("d_type")?);
    let input = fields.get("a_type").copied().unwrap_or(output);
    let named = |name: &str| DataType::named(&name.trim_end_matches("_r").replace("_fnuz", ""));
    let epilogue = match (fields.get("activation_type").copied(), fields.get("bias_vector").copied()) {
        (Some("relu"), _) => Epilogue::Relu,
        (Some("gelu"), _) => Epilogue::Gelu,
        (_, Some("1")) => Epilogue::Bias,
        _ => Epilogue::None,
    };
    let spec = named(input).zip(named(output)).ok_or_else(|| format!("{input} {shape} {layout}"));
    let spec = spec.map(|(dtype, output)| GemmSpec { layout, output, epilogue, ..GemmSpec::new(dtype, shape) });
    let teraflops = number(fields.get("hipblaslt-Gflops")?)? / GIGAFLOPS_PER_TERAFLOP;
    let mut result = measurement(rank, spec, teraflops, number(fields.get("us")?)?);
    result.method = Some("hipblaslt-bench".to_owned());
    result.unchecked = !fields.contains_key("norm_error");
    if fields.get("atol") == Some(&"failed") || fields.get("norm_error").is_some_and(|error| number(error).is_none()) {
        let error = Some("the product differs from the CPU's".to_owned());
        result = Measurement { status: Status::WrongData, value: None, unit: None, time_us: None, error, ..result };
    }
    Some(result)
}

/// A search prints every solution and then the winner. The fastest of a run stands for its product.
fn keep_fastest(measurements: &mut Vec<Measurement>, run_start: usize, solution: Measurement) {
    let same = |known: &&mut Measurement| {
        (&known.ranks, &known.gemm, &known.label) == (&solution.ranks, &solution.gemm, &solution.label)
    };
    match measurements[run_start..].iter_mut().rev().find(same) {
        Some(known) if known.status == Status::Ok && solution.value.is_none_or(|value| Some(value) > known.value) => {
            *known = solution;
        }
        Some(_) => {}
        None => measurements.push(solution),
    }
}
