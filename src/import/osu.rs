//! The OSU micro-benchmarks. They print neither devices nor the number of ranks.

use anyhow::Result;

use super::log::Log;
use super::values::{ends_in_cut_number, number};
use crate::record::{Measurement, Status, Suite, Tool, Unit};
use crate::text::pattern;
use crate::units::{Bytes, MEGABYTES_PER_GIGABYTE};
use crate::work::{CollectiveOp, CollectiveSpec, DataType};

pub fn read(text: &str) -> Result<Vec<Log>> {
    if !text.contains("OSU ") {
        return Ok(Vec::new());
    }
    let title = pattern!(r"(?m)^[ #]*OSU (\S+) (.+?) Test(?: v(\S+))?");
    let tests = title.captures_iter(text).zip(title.split(text).skip(1));
    let log = |(found, body): (regex_lite::Captures, &str)| {
        let mut log = Log::new(Tool::Osu);
        log.versions.extend(found.get(3).map(|version| ("osu".to_owned(), version.as_str().to_owned())));
        read_table(text, &found[1], &found[2], body, &mut log);
        log
    };
    Ok(tests.map(log).collect())
}

/// Non-blocking and vector collectives have no counterpart here, and keep their titles.
fn collective(name: &str, body: &str) -> Option<CollectiveSpec> {
    let op: CollectiveOp = clap::ValueEnum::from_str(name.split(' ').next()?, true).ok()?;
    let dtype = match pattern!(r"Datatype: MPI_(\w+)").captures(body) {
        Some(found) => DataType::named(&found[1])?,
        None if op.reduces() => DataType::Fp32,
        None => DataType::Int8,
    };
    Some(CollectiveSpec { op, dtype, ..CollectiveSpec::ALL_REDUCE })
}

fn read_table(text: &str, library: &str, name: &str, body: &str, log: &mut Log) {
    let is_rate = name.contains("Bandwidth");
    let two_ranks = ["Latency", "Bandwidth", "Bi-Directional Bandwidth"].contains(&name) || name.starts_with("MPI_");
    let ranks: Vec<_> = (0..if two_ranks { 2 } else { 0 }).map(|gpu| log.rank(gpu)).collect();
    let collective = collective(name, body);
    if collective.is_some() {
        log.notes.push("OSU does not print how many ranks ran, so its collectives are given as times".to_owned());
    }
    let lines = body.lines().map(str::trim_start).skip_while(|line| !line.starts_with(|c: char| c.is_ascii_digit()));
    for line in lines.take_while(|line| !line.contains("busbw") && !line.contains(" Matrix")) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (bytes, figure) = match words[..] {
            [time, ..] if name.contains("Barrier") && time.contains('.') => (Some(Bytes(0)), number(time)),
            [size, ref rest @ ..] if size.bytes().all(|c| c.is_ascii_digit()) => {
                (size.parse().ok(), rest.first().and_then(|word| number(word)))
            }
            _ => continue,
        };
        let usual_decimals =
            words.get(1).is_none_or(|word| word.split_once('.').is_some_and(|(_, digits)| digits.len() > 1));
        let (Some(bytes), Some(figure), true) = (bytes, figure, usual_decimals && !ends_in_cut_number(text, line))
        else {
            log.missing.push(format!("the row `{}` of OSU's {name} test is not whole", line.trim()));
            continue;
        };
        let measurement = match words.contains(&"Fail") {
            true => Measurement {
                error: Some("validation failed".to_owned()),
                ..Measurement::new(Suite::Sweep, ranks.clone(), bytes, Status::WrongData)
            },
            false => timed(ranks.clone(), bytes, figure, is_rate),
        };
        log.measurements.push(Measurement {
            collective,
            label: collective.is_none().then(|| format!("OSU {name}")),
            method: Some(format!("OSU {library}")),
            unchecked: !words.contains(&"Pass") && !words.contains(&"Fail"),
            ..measurement
        });
    }
}

fn timed(ranks: Vec<usize>, bytes: Bytes, figure: f64, is_rate: bool) -> Measurement {
    let rate = figure / MEGABYTES_PER_GIGABYTE;
    let (value, unit, time_us) = match is_rate {
        true => (rate, Unit::GigabytesPerSecond, bytes.microseconds_at(rate)),
        false => (figure, Unit::Microseconds, figure),
    };
    let time_us = Some(time_us).filter(|time| time.is_finite());
    Measurement { time_us, ..Measurement::measured(Suite::Sweep, ranks, bytes, value, unit) }
}
