//! The memory ladder as bars, with what each step buys.

use anyhow::Result;

use super::memory_results;
use crate::record::{Measurement, Record, Suite};
use crate::render::bars::{Bar, Bars};
use crate::render::figure::{Caption, Picture};
use crate::render::table::why_unmeasured;

pub struct LadderStep<'a> {
    pub name: String,
    pub measurement: &'a Measurement,
    /// Over the last step that has a figure.
    pub gain: Option<f64>,
}

pub fn steps(record: &Record) -> Vec<LadderStep<'_>> {
    let mut last = None;
    let steps = memory_results(record, Suite::MemoryLadder).into_iter().filter_map(|(spec, measurement)| {
        let gain = measurement.rate().and_then(|rate| Some(rate / last.replace(rate)?));
        Some(LadderStep { name: spec.step?.to_string().replace('-', " "), measurement, gain })
    });
    steps.collect()
}

fn bars(steps: &[LadderStep]) -> Bars {
    let row = |LadderStep { name, measurement, gain }: &LadderStep| {
        let bar = Bar { value: measurement.rate().ok_or(why_unmeasured(measurement)), expected: measurement.expected };
        (gain.map_or(name.clone(), |gain| format!("{name} ({gain:.2}×)")), vec![Some(bar)])
    };
    Bars { unit: "GB/s", series: vec!["reads plus writes".to_owned()], rows: steps.iter().map(row).collect() }
}

pub fn picture(record: &Record) -> Option<Result<Picture>> {
    let steps = steps(record);
    let first = steps.first()?.measurement;
    let (spec, device) = (first.memory.as_ref()?, record.describe(first.ranks[0]));
    let method =
        format!("{device} · z = x + y, {} arrays of {} · × over the step before", spec.dtype.in_words(), spec.bytes);
    let caption = Caption::of(record, Suite::MemoryLadder.title(), method);
    Some(Picture::new(Suite::MemoryLadder.to_string(), &caption, &bars(&steps)))
}
