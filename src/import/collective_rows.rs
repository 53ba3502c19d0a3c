//! The results of one run of nccl-tests or rccl-tests, whether they came as text or as JSON.

use super::log::{Log, MAX_GPUS};
use crate::record::{Measurement, Status, Suite, Tool, Unit};
use crate::units::{Bytes, GIGA, MICROSECONDS_PER_SECOND, Rank};
use crate::work::{CollectiveOp, CollectiveSpec, DataType, ReduceOp};

/// Bandwidth is printed with two decimals. Below this it is worked out from the time, which has more digits.
const COARSE_BANDWIDTH: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    NotMade,
    /// How many elements were wrong.
    Wrong(f64),
    /// The largest difference from the right answer, as printed until 2022.
    Deviation(f64),
}

#[derive(Clone, Debug)]
pub struct Timing {
    pub in_place: bool,
    pub time_us: f64,
    pub algorithm_bandwidth: f64,
    pub bus_bandwidth: f64,
    pub check: Check,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub bytes: Bytes,
    pub count: Option<u64>,
    pub dtype: String,
    pub redop: Option<ReduceOp>,
    pub root: Option<usize>,
    pub timings: Vec<Timing>,
}

#[derive(Debug, Default)]
pub struct Run {
    /// The name of the program, such as `all_reduce_perf`, where the log gives it.
    pub program: Option<String>,
    /// The ranks of the first communicator. Empty where the log lists no devices.
    pub members: Vec<Rank>,
    /// Old versions of `alltoall_perf` alone head a column for the reduction and leave it blank.
    pub blank_redop: bool,
    pub rows: Vec<Row>,
    /// The count of wrong values in the summary.
    pub out_of_bounds: Option<f64>,
}

pub fn reduction(word: &str) -> Option<ReduceOp> {
    clap::ValueEnum::from_str(word, true).ok()
}

impl Run {
    pub fn file(mut self, log: &mut Log) {
        // A collective of no bytes measures nothing.
        self.rows.retain(|row| row.bytes.0 > 0);
        let name = self.program.as_deref().map(|program| program.trim_end_matches("_mpi").trim_end_matches("_perf"));
        let op = match name {
            Some(name) => clap::ValueEnum::from_str(name, true).ok(),
            None => self.recognise(log),
        };
        let label = name.filter(|_| op.is_none()).map(str::to_owned);
        if self.members.is_empty() {
            self.members = (0..op.and_then(|op| self.count_ranks(op)).unwrap_or(0)).map(|gpu| log.rank(gpu)).collect();
        }
        for row in &self.rows {
            for timing in &row.timings {
                log.measurements.push(self.measurement(row, timing, op, label.as_deref(), &log.tool));
            }
        }
        if let Some(count) = self.out_of_bounds.filter(|count| *count > 0.0 && !log.has_wrong_data()) {
            log.wrong_data(Suite::Sweep, self.members, format!("the summary counts {count} values out of bounds"));
        }
    }

    fn measurement(
        &self,
        row: &Row,
        timing: &Timing,
        op: Option<CollectiveOp>,
        label: Option<&str>,
        tool: &Tool,
    ) -> Measurement {
        let dtype = DataType::named(&row.dtype);
        let collective = op.zip(dtype).map(|(op, dtype)| CollectiveSpec {
            op,
            dtype,
            redop: row.redop.unwrap_or(ReduceOp::Sum),
            root: row.root.unwrap_or(0),
            in_place: timing.in_place,
        });
        let label = collective.is_none().then(|| {
            let name = op.map_or(label.unwrap_or("collective").to_owned(), |op| op.to_string());
            format!("{name} {} {}", row.dtype, if timing.in_place { "in-place" } else { "out-of-place" })
        });
        let error = match timing.check {
            Check::Wrong(count) if count > 0.0 => Some(format!("{count} elements were wrong")),
            Check::Deviation(by) if by > self.tolerance(dtype) => Some(format!("a value was off by {by:e}")),
            _ => None,
        };
        let (ranks, value) = (self.members.clone(), self.bus_bandwidth(row, timing, op));
        let measurement = match error {
            Some(_) => Measurement::new(Suite::Sweep, ranks, row.bytes, Status::WrongData),
            None => Measurement {
                time_us: Some(timing.time_us),
                ..Measurement::measured(Suite::Sweep, ranks, row.bytes, value, Unit::GigabytesPerSecond)
            },
        };
        let unchecked = timing.check == Check::NotMade;
        Measurement { collective, label, error, unchecked, method: Some(tool.to_string()), ..measurement }
    }

    fn bus_bandwidth(&self, row: &Row, timing: &Timing, op: Option<CollectiveOp>) -> f64 {
        let derive = |op: CollectiveOp| {
            op.bus_factor(self.members.len()) * row.bytes.as_f64() / GIGA / (timing.time_us / MICROSECONDS_PER_SECOND)
        };
        let derived = op.map(derive).filter(|value| value.is_normal() && timing.bus_bandwidth < COARSE_BANDWIDTH);
        derived.unwrap_or(timing.bus_bandwidth)
    }

    /// The deviation that the old versions let pass.
    fn tolerance(&self, dtype: Option<DataType>) -> f64 {
        if self.out_of_bounds == Some(0.0) {
            return f64::INFINITY;
        }
        let for_each_rank = match dtype {
            Some(DataType::Fp64) => 1e-12,
            Some(DataType::Fp32) => 1e-5,
            Some(integer) if !integer.is_float() => 0.0,
            _ => 1e-2,
        };
        for_each_rank * self.members.len().max(2) as f64
    }

    fn largest(&self) -> Option<(&Row, &Timing)> {
        let row = self.rows.iter().max_by_key(|row| row.bytes)?;
        Some((row, row.timings.first()?))
    }

    /// Into how many shares the size is cut.
    fn shares(row: &Row) -> Option<u64> {
        row.bytes.0.checked_div(row.count?.checked_mul(DataType::named(&row.dtype)?.size() as u64)?)
    }

    /// Logs before 2025 do not name their collective, but its columns give it away.
    fn recognise(&self, log: &mut Log) -> Option<CollectiveOp> {
        let (row, timing) = self.largest()?;
        let above_one = timing.bus_bandwidth > 1.1 * timing.algorithm_bandwidth;
        let split = Self::shares(row).is_some_and(|shares| shares > 1);
        // Neither `alltoall` nor `sendrecv` can work in place, so they skip that check.
        let no_in_place = timing.check != Check::NotMade && row.timings.last()?.check == Check::NotMade;
        let below_all_reduce = self.members.len() > 2 && !above_one && timing.bus_bandwidth >= COARSE_BANDWIDTH;
        let op = match (split, row.redop.is_some(), row.root.is_some()) {
            (false, true, true) => CollectiveOp::Reduce,
            (false, false, true) => CollectiveOp::Broadcast,
            (false, true, false) if !no_in_place && !below_all_reduce => CollectiveOp::AllReduce,
            (false, _, false) => CollectiveOp::Sendrecv,
            (true, true, _) => CollectiveOp::ReduceScatter,
            (true, false, true) => CollectiveOp::Gather,
            (true, false, false) if no_in_place || self.blank_redop => CollectiveOp::Alltoall,
            (true, false, false) => CollectiveOp::AllGather,
        };
        log.notes.push(format!("the log does not name its collective; its columns are those of {op}"));
        Some(op)
    }

    /// The size of the group, for a fragment without its list of devices.
    fn count_ranks(&self, op: CollectiveOp) -> Option<usize> {
        let (row, timing) = self.largest()?;
        let ranks = match op {
            CollectiveOp::AllReduce if timing.algorithm_bandwidth >= COARSE_BANDWIDTH => {
                (1.0 / (1.0 - timing.bus_bandwidth / timing.algorithm_bandwidth / 2.0)).round() as usize
            }
            _ if op.is_split() => Self::shares(row)? as usize,
            _ => return None,
        };
        (ranks <= MAX_GPUS).then_some(ranks)
    }
}
