//! How the figures were taken, and the command that takes them again.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::document::{Block, Section};
use crate::record::{Origin, Record, Suite};
use crate::render::table::Table;
use crate::text::shell_word;
use crate::units::Bytes;

/// A GEMM suite names a library solution for each shape.
const MAX_METHODS: usize = 3;

#[derive(Default)]
struct SuiteCounts<'a> {
    all: usize,
    measured: usize,
    unchecked: usize,
    sizes: BTreeSet<Bytes>,
    methods: BTreeSet<&'a str>,
}

pub fn section<'a>(record: &Record) -> Section<'a> {
    let mut section = Section::new("Method");
    section.paragraph(match record.origin {
        Origin::Measured => {
            "Each figure is the median of its samples after a warm-up, timed to completion. Data is checked outside \
             the timed region. Pairs on one host run one at a time, and a suspect is measured again before it is reported."
        }
        Origin::Simulated => "Each figure comes from flows that share the topology's links in virtual time, with seeded noise.",
        Origin::Imported => "Each figure is as the other tool printed it, filed by the direction in which the data moved.",
    });
    section.paragraph("GB is 10^9 bytes. A collective's figure is its bus bandwidth, as nccl-tests defines it.");
    section.table(&suites(record));
    section.paragraph("To reproduce, into a new folder:");
    let variables = record.variables.iter().map(|(name, value)| format!("{name}={} ", shell_word(value))).join("");
    let variables = if record.origin == Origin::Measured { variables } else { String::new() };
    section.blocks.push(Block::Code(variables + &without_out(&record.command)));
    section
}

/// A run's folder is never overwritten, so the command would fail with its `--out`.
fn without_out(command: &str) -> String {
    let Some(words) = shlex::split(command) else { return command.to_owned() };
    let mut words = words.into_iter();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if word == "--out" {
            words.next();
        } else if !word.starts_with("--out=") {
            kept.push(shell_word(&word));
        }
    }
    kept.join(" ")
}

fn suites(record: &Record) -> Table {
    let mut by_suite: BTreeMap<Suite, SuiteCounts> = BTreeMap::new();
    for entry in &record.measurements {
        let counts = by_suite.entry(entry.suite).or_default();
        counts.all += 1;
        counts.measured += usize::from(entry.value.is_some());
        counts.unchecked += usize::from(entry.unchecked);
        counts.sizes.extend(Some(entry.bytes).filter(|bytes| bytes.0 > 0));
        counts.methods.extend(entry.method.as_deref());
    }
    let row = |(suite, counts): (Suite, SuiteCounts)| {
        let sizes = counts.sizes.first().into_iter().chain(counts.sizes.last()).dedup().join(" to ");
        let more = (counts.methods.len() > MAX_METHODS).then_some("and others");
        let checked = match counts.unchecked {
            0 => "yes",
            unchecked if unchecked < counts.measured => "in part",
            _ => "no",
        };
        let methods = counts.methods.into_iter().take(MAX_METHODS).chain(more).join("; ");
        let seconds = record.seconds.get(&suite).map_or("-".to_owned(), |seconds| format!("{seconds:.1}"));
        let measured = format!("{} of {}", counts.measured, counts.all);
        vec![suite.to_string(), measured, sizes, checked.to_owned(), seconds, methods]
    };
    let header = ["suite", "with a figure", "size", "data checked", "seconds", "method"];
    Table { rows: by_suite.into_iter().map(row).collect(), ..Table::new("", "Suites", &header) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_output_folder_leaves_the_command() {
        for folder in ["a", "it's  a --out b"] {
            for out in [format!("--out {}", shell_word(folder)), shell_word(&format!("--out={folder}"))] {
                let command = format!("collbench --topology 'x  --out y' {out} --out-dtype fp32");
                assert_eq!(without_out(&command), "collbench --topology 'x  --out y' --out-dtype fp32");
            }
        }
    }
}
