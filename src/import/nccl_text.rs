//! The tables of nccl-tests and rccl-tests, in every layout since 2017.

use anyhow::Result;
use itertools::Itertools;

use super::collective_rows::{Check, Row, Run, Timing, reduction};
use super::grid::device_number;
use super::log::{Gpu, Log, bus_id};
use super::nccl_jobs;
use super::values::number;
use crate::record::{IncidentKind, Tool};
use crate::text::pattern;

const MICROSECONDS_PER_MILLISECOND: f64 = 1e3;
const INTERLEAVED: &str = "the lines of several jobs are interleaved, as when mpirun starts independent copies of a test \
                           that was built without MPI. The jobs were kept apart by the order of their lines";
/// Time, algorithm bandwidth, bus bandwidth and the check.
const TIMING_COLUMNS: usize = 4;

/// What the line of column names says.
#[derive(Clone, Copy)]
struct Columns {
    root: bool,
    redop: bool,
    placements: usize,
    /// The layout of 2017, which starts with `bytes`.
    milliseconds: bool,
    /// `error` or `res` in place of `#wrong`.
    deviation: bool,
}

struct Parser {
    log: Log,
    run: Run,
    columns: Option<Columns>,
    /// Whether anything has been seen that only these tools print.
    started: bool,
    only_in_place: bool,
    ended: bool,
}

pub fn read(text: &str) -> Result<Vec<Log>> {
    let marks = ["busbw", "nThread", "Out of bounds values", "Avg bus bandwidth", "failure common.cu", " sum "];
    if !marks.iter().any(|mark| text.contains(mark)) {
        return Ok(Vec::new());
    }
    let tool =
        if text.contains("rccl-tests") || text.contains("RCCL version") { Tool::RcclTests } else { Tool::NcclTests };
    let lines = text.lines().map(|line| line.trim().trim_start_matches('#').trim_start()).collect_vec();
    let mut logs = match nccl_jobs::separate(&lines) {
        None => runs(&lines, &tool),
        Some(jobs) => {
            let mut logs = jobs.iter().flat_map(|job| runs(job, &tool)).collect_vec();
            logs.iter_mut().for_each(|log| log.notes.push(INTERLEAVED.to_owned()));
            logs
        }
    };
    if let Some(log) = logs.first_mut() {
        let library = if tool == Tool::RcclTests { "rccl" } else { "nccl" };
        // One search of a large log is quick only from where the word is.
        let from = |word| &text[text.find(word).unwrap_or(text.len())..];
        log.version(&tool.to_string(), pattern!(r"ccl-tests:? [Vv]ersion (\S+)"), from("ccl-tests"));
        log.version(library, pattern!(r"CCL version ?:? (\S+)"), from("CCL version"));
    }
    Ok(logs)
}

/// The runs in lines that follow each other.
fn runs(lines: &[&str], tool: &Tool) -> Vec<Log> {
    let mut logs = Vec::new();
    let mut parser = Parser::new(tool.clone());
    for line in lines {
        if parser.is_followed_by(line) {
            logs.push(std::mem::replace(&mut parser, Parser::new(tool.clone())).finish());
        }
        parser.line(line);
    }
    logs.extend(parser.started.then(|| parser.finish()));
    logs
}

/// Whether a line starts as a row of results does: with a size, a count and a type.
pub fn is_row(line: &str) -> bool {
    line.split_whitespace().next_tuple().is_some_and(start_a_row)
}

/// Whether a row starts anywhere in the text, such as after a launcher's prefix.
pub fn holds_start_of_a_row(text: &str) -> bool {
    text.split_whitespace().tuple_windows().any(start_a_row)
}

fn start_a_row((size, count, dtype): (&str, &str, &str)) -> bool {
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    is_number(size)
        && is_number(count)
        && pattern!(r"^(?:u?int\d*|half|b?float\d*|double|char|fp?8\w+)\b").is_match(dtype)
}

fn program(line: &str) -> Option<String> {
    let found = line.contains("_perf").then(|| pattern!(r"\b([a-z_]+_perf)(?:_mpi)?\b").captures(line))??;
    (!line.contains("concluded")).then(|| found[1].to_owned())
}

impl Parser {
    fn new(tool: Tool) -> Self {
        let (log, run) = (Log::new(tool), Run::default());
        Self { log, run, columns: None, started: false, only_in_place: false, ended: false }
    }

    /// Whether the line opens another run.
    fn is_followed_by(&self, line: &str) -> bool {
        let opens = line.contains("nThread") || line.contains("Collective test starting");
        (opens && self.columns.is_some())
            || (self.ended && (opens || line.contains("busbw") || program(line).is_some() && !line.contains('[')))
    }

    fn line(&mut self, line: &str) {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let Some(program) = program(line).filter(|_| self.run.rows.is_empty()) {
            self.run.program = Some(program);
        } else if line.contains("nThread") || line.contains("failure common.cu") {
            self.started = true;
        } else if words.first() == Some(&"Rank") {
            self.device(line);
        } else if words == ["in-place"] {
            self.only_in_place = true;
        } else if words.contains(&"busbw") && words.contains(&"algbw") {
            self.header(&words);
        } else if let ["Out", "of", "bounds", "values", ":", count, ..]
        | ["Out", "of", "bounds", "values:", count, ..] = words[..]
        {
            (self.run.out_of_bounds, self.started, self.ended) = (number(count), true, true);
            if self.run.out_of_bounds == Some(0.0) && line.contains("FAILED") {
                self.log
                    .missing
                    .push("the summary says FAILED although no value was wrong, so the run did not finish".to_owned());
            }
        } else if line.starts_with("Avg bus bandwidth") {
            (self.started, self.ended) = (true, true);
            if line.contains("FAILED") {
                self.log.incident(IncidentKind::Error, vec![line.to_owned()]);
            }
        } else if is_row(line) {
            match self.row(&words) {
                Some(row) => {
                    self.run.rows.push(row);
                    self.started = true;
                }
                None => self.log.missing.push(format!("the row for {} bytes is not whole", words[0])),
            }
        }
    }

    fn device(&mut self, line: &str) {
        let listed = pattern!(r"^Rank +(\d+)(?: Group +(\d+))?(?: Pid +\d+)? on +(\S+) device +(\d+) \[(\S+)\] ?(.*)")
            .captures(line);
        let Some((rank, found)) = listed.and_then(|found| Some((device_number(&found[1])?, found))) else { return };
        let (host, runtime_index) = (Some(found[3].to_owned()), found[4].parse().ok());
        self.log.list(Gpu { host, runtime_index, ..Gpu::described(rank, &found[6], bus_id(&found[5])) });
        let rank = self.log.rank(rank);
        // With several communicators the table is the first one's.
        if found.get(2).is_none_or(|group| group.as_str() == "0") && !self.run.members.contains(&rank) {
            self.run.members.push(rank);
        }
    }

    fn header(&mut self, words: &[&str]) {
        self.started = true;
        self.columns = Some(Columns {
            root: words.contains(&"root"),
            redop: words.contains(&"redop"),
            placements: words.iter().filter(|word| **word == "busbw").count(),
            milliseconds: words.first() == Some(&"bytes"),
            deviation: words.contains(&"error") || words.contains(&"res"),
        });
    }

    fn row(&mut self, words: &[&str]) -> Option<Row> {
        let [size, count, dtype, rest @ ..] = words else { return None };
        let redop = rest.first().filter(|word| word.starts_with(char::is_alphabetic) && **word != "N/A");
        let is_figure = |word: &&str| *word == "N/A" || word.trim_end_matches('*').parse::<f64>().is_ok();
        // A time stamp or RCCL's algorithm may follow the figures.
        let figures: Vec<&str> = rest[usize::from(redop.is_some())..].iter().copied().take_while(is_figure).collect();
        let columns = self.columns.unwrap_or(Columns {
            root: figures.len() % 2 == 1,
            redop: false,
            placements: if figures.len() < 2 * TIMING_COLUMNS { 1 } else { 2 },
            milliseconds: false,
            deviation: figures.iter().any(|word| word.contains("e-")),
        });
        self.run.blank_redop = columns.redop && redop.is_none();
        let (root, figures) = figures.split_at_checked(usize::from(columns.root))?;
        // Statistics of single iterations widen each placement's group of columns.
        let width = figures.len() / columns.placements / TIMING_COLUMNS * TIMING_COLUMNS;
        if width == 0 || (self.columns.is_none() && figures.len() != width * columns.placements) {
            return None;
        }
        let timings = figures.chunks_exact(width).take(columns.placements).enumerate();
        let timing = |(place, figures)| timing(figures, place == 1 || self.only_in_place, columns);
        Some(Row {
            bytes: size.parse().ok()?,
            count: count.parse().ok(),
            dtype: (*dtype).to_owned(),
            redop: redop.and_then(|word| reduction(word)),
            root: root.first().and_then(|word| word.parse().ok()),
            timings: timings.map(timing).collect::<Option<_>>()?,
        })
    }

    fn finish(mut self) -> Log {
        if !self.ended {
            self.log.missing.push(match self.run.rows.last() {
                Some(row) => format!("the log stops after {}, without its summary", row.bytes),
                None => "the log stops before its first result: the run hung, failed or was cut short".to_owned(),
            });
        }
        self.run.file(&mut self.log);
        self.log
    }
}

fn timing(figures: &[&str], in_place: bool, columns: Columns) -> Option<Timing> {
    let [time, algorithm, bus, check, ..] = figures else { return None };
    let check = match check.trim_end_matches('*').parse::<f64>() {
        Err(_) => Check::NotMade,
        Ok(value) if value.is_nan() => Check::Deviation(f64::MAX),
        Ok(value) if columns.deviation && !check.ends_with('*') => Check::Deviation(value),
        Ok(value) => Check::Wrong(value),
    };
    Some(Timing {
        in_place,
        time_us: number(time)? * if columns.milliseconds { MICROSECONDS_PER_MILLISECOND } else { 1.0 },
        algorithm_bandwidth: number(algorithm)?,
        bus_bandwidth: number(bus)?,
        check,
    })
}
