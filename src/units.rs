//! Sizes and rates.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A device's place in a run, counted from 0. Across runs a device is a [`crate::topology::DeviceId`].
pub type Rank = usize;

/// The largest job. A full matrix of it has four million cells.
pub const MAX_RANKS: usize = 2048;

/// Rates are decimal, as in every peer tool, although sizes are binary.
pub const GIGA: f64 = 1e9;
/// Drivers and the OSU benchmarks give rates in MB/s.
pub const MEGABYTES_PER_GIGABYTE: f64 = 1e3;
pub const TERA: f64 = 1e12;
pub const MICROSECONDS_PER_SECOND: f64 = 1e6;

/// A size. K, M and G are binary, as in nccl-tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl Bytes {
    /// Far above any device's memory, and low enough that sums over ranks cannot overflow.
    const LARGEST: u64 = 1 << 48;

    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn as_usize(self) -> usize {
        self.0 as usize
    }

    pub const fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// The time to move it at this many GB/s.
    pub fn microseconds_at(self, rate: f64) -> f64 {
        self.as_f64() / (rate * GIGA) * MICROSECONDS_PER_SECOND
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let malformed = || format!("`{text}` is not a size; write bytes, or a number with K, M or G, such as 4M");
        let shift = match suffix.to_ascii_uppercase().as_str() {
            "" | "B" => 0,
            "K" | "KB" | "KIB" => 10,
            "M" | "MB" | "MIB" => 20,
            "G" | "GB" | "GIB" => 30,
            "T" | "TB" | "TIB" => 40,
            _ => return Err(malformed()),
        };
        let bytes = number.trim().parse::<f64>().map_err(|_| malformed())? * (1u64 << shift) as f64;
        if !(0.0..=Self::LARGEST as f64).contains(&bytes) {
            return Err(format!("`{text}` is not a size between 0 and {}", Self(Self::LARGEST)));
        }
        Ok(Self(bytes as u64))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (shift, unit) = units.into_iter().find(|(shift, _)| self.0 >> shift > 0).unwrap_or((0, "B"));
        if self.0.is_multiple_of(1 << shift) {
            f.pad(&format!("{} {unit}", self.0 >> shift))
        } else {
            f.pad(&format!("{:.1} {unit}", self.as_f64() / (1u64 << shift) as f64))
        }
    }
}

/// A measured figure with three significant digits, and no exponent.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - (value.abs() * 1.0005).log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

/// Such as `1 rank` and `16 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The same for both directions of a pair: the lower rank first.
pub fn unordered(a: Rank, b: Rank) -> [Rank; 2] {
    [a.min(b), a.max(b)]
}

/// Ranks as people write them: `0-3, 8, 12-15`.
pub fn rank_list(ranks: &[Rank]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => itertools::join(short, ", "),
    });
    itertools::join(runs, ", ")
}

/// Ranks in a sentence: `rank 5`, or `ranks 0-3, 8`.
pub fn named_ranks(ranks: &[Rank]) -> String {
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, rank_list(ranks))
}

/// Reads what [`rank_list`] writes.
pub fn parse_rank_list(text: &str) -> Result<Vec<Rank>, String> {
    let rank = |digits: &str| digits.trim().parse::<Rank>().ok().filter(|rank| *rank < MAX_RANKS);
    let run = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(rank(first)?..=rank(last)?).filter(|run| !run.is_empty())
    };
    let runs: Option<Vec<_>> = text.split(',').map(run).collect();
    let ranks = runs.map(|runs| runs.into_iter().flatten().collect::<Vec<_>>());
    let distinct = ranks.filter(|ranks| itertools::Itertools::all_unique(&mut ranks.iter()));
    distinct.ok_or_else(|| format!("`{text}` is not a list of distinct ranks such as 0-3,8"))
}

/// A time as people say it: `1.5 s`, `45 s`, `12 min 5 s`, `2 h`.
pub fn duration_in_words(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let parts = match whole {
        ..10 => return format!("{} s", (seconds * 100.0).round() / 100.0),
        10..3600 => [(whole / 60, "min"), (whole % 60, "s")],
        _ => [(whole / 3600, "h"), (whole % 3600 / 60, "min")],
    };
    itertools::join(parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count} {unit}")), " ")
}

/// A positive time: seconds, or numbers with `s`, `m`, `h` or `d`, as in `1h30m`.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    const YEAR: f64 = 365.0 * 86400.0;
    let units = [("s", 1.0), ("min", 60.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("", 1.0)];
    let single =
        |text: &str| units.iter().find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    let in_parts = || {
        text.split_inclusive(['d', 'h', 'm'])
            .map(|part| single(part).filter(|_| part.ends_with(char::is_alphabetic)))
            .sum()
    };
    let seconds = single(text).or_else(in_parts);
    let seconds = seconds.filter(|seconds| *seconds > 0.0 && *seconds <= YEAR);
    let malformed = || format!("`{text}` is not a time above zero and up to a year, such as 90, 30m or 8h");
    seconds.map(std::time::Duration::from_secs_f64).ok_or_else(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_may_be_fractions() {
        for (text, bytes) in [("8", 8), ("4M", 4 << 20), ("4m", 4 << 20), ("1.5G", 3 << 29), ("64 KiB", 65536)] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
    }

    #[test]
    fn malformed_sizes_are_refused() {
        for text in ["", "M", "4X", "-1", "nan", "inf", "1e30", "4,5M", "é"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!([0.05981, 5.0, 55.04, 99.99, 1307.2].map(figure), ["0.0598", "5.00", "55.0", "100", "1307"]);
    }

    #[test]
    fn rank_lists_fold_runs() {
        assert_eq!(rank_list(&[0, 1, 2, 3, 8, 9, 12]), "0-3, 8, 9, 12");
        assert_eq!(parse_rank_list("0-3, 8, 9, 12"), Ok(vec![0, 1, 2, 3, 8, 9, 12]));
        assert!(["", "3-1", "1,1", "0-99999999999"].iter().all(|text| parse_rank_list(text).is_err()));
    }
}
