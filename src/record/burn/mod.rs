//! What a burn-in has checked and found so far, in a space that does not grow with its time.

mod check;
mod tally;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use check::{Bits, Checked, Difference, Mismatch, Omission};
pub use tally::{Interval, Products, Tally};

use super::telemetry::Time;
use super::{Measurement, Suite, Unit};
use crate::stats::median;
use crate::topology::LinkName;
use crate::units::{Bytes, Rank};
use crate::work::{BurnPhase, BurnWork, DataType, Flow, MemoryAmount};

const MAX_POINTS: usize = 128;
const MAX_STRETCHES: usize = 256;
const TERA: f64 = 1e12;

/// A card's TFLOP/s in one type, or TOP/s for integers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Throughput {
    /// In the first second or so.
    pub cold: f64,
    /// The end of each of some equal stretches of the burn, in seconds since 1970, and the mean in it.
    pub points: Vec<[f64; 2]>,
    /// How many intervals each stretch holds, and how many the last one has so far.
    pub stretch: u64,
    pub in_last_stretch: u64,
}

impl Throughput {
    fn add(&mut self, time: Time, value: f64) {
        if self.points.is_empty() {
            self.cold = value;
        }
        if self.in_last_stretch >= self.stretch {
            if self.points.len() >= MAX_POINTS {
                let joined = |[first, second]: &[[f64; 2]; 2]| [second[0], first[1].midpoint(second[1])];
                self.points = self.points.as_chunks().0.iter().map(joined).collect();
                self.stretch *= 2;
            }
            self.points.push([time, 0.0]);
            (self.stretch, self.in_last_stretch) = (self.stretch.max(1), 0);
        }
        self.in_last_stretch += 1;
        if let Some([end, mean]) = self.points.last_mut() {
            (*end, *mean) = (time, *mean + (value - *mean) / self.in_last_stretch as f64);
        }
    }

    /// The median of the last quarter.
    pub fn warm(&self) -> f64 {
        let last_quarter = &self.points[self.points.len() - self.points.len().div_ceil(4)..];
        median(last_quarter.iter().map(|[_, value]| *value)).unwrap_or(self.cold)
    }
}

/// Why a card's load ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    TooHot,
    Error,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CardBurn {
    pub rank: Rank,
    /// How long it took part, and how much of that it rested.
    pub seconds: f64,
    pub rested_seconds: f64,
    pub stopped: Option<StopReason>,
    pub products: u64,
    pub throughput: BTreeMap<DataType, Throughput>,
    /// The bytes of all passes together.
    pub memory_checked: Bytes,
    /// The memory that was checked at least once, and its share of what was free.
    pub memory_covered: Bytes,
    pub memory_share: f64,
    pub all_reduces: u64,
    pub omissions: Vec<Omission>,
}

/// The checked bytes of one flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copied {
    #[serde(flatten)]
    pub flow: Flow,
    pub bytes: Bytes,
}

/// What the copies say of one direction of a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkExposure {
    pub link: LinkName,
    pub bytes: Bytes,
    /// A finding names it.
    pub is_suspect: bool,
    /// With 95% confidence, fewer than this share of bits arrive wrong. Null where a wrong copy crossed it, or none did.
    pub error_rate_below: Option<f64>,
}

/// A time of pulses or of rest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stretch {
    pub phase: BurnPhase,
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Burn {
    /// How long it has run, over all launches, and how long it should.
    pub seconds: f64,
    pub planned_seconds: f64,
    /// The types of the products. The report's first page shows the first.
    pub dtypes: Vec<DataType>,
    /// What the options took from the full load, in words.
    pub left_out: Vec<String>,
    /// The first ones.
    pub stretches: Vec<Stretch>,
    /// Whether the patterns were to take all the free memory.
    pub sweeps_all_memory: bool,
    /// What was checked on all cards together.
    pub products: u64,
    pub memory_checked: Bytes,
    pub copied: Bytes,
    /// Of the least covered card that is still in the burn, from 0 to 1.
    pub memory_share: f64,
    pub cards: Vec<CardBurn>,
    pub copies: Vec<Copied>,
    /// Derived by the diagnosis.
    pub links: Vec<LinkExposure>,
    pub mismatches: Vec<Mismatch>,
}

impl Burn {
    pub fn new(work: &BurnWork) -> Self {
        Self {
            left_out: work.left_out.clone(),
            planned_seconds: work.seconds,
            dtypes: work.products.iter().map(|spec| spec.dtype).collect(),
            sweeps_all_memory: work.memory == Some(MemoryAmount::Rest),
            cards: work.ranks.iter().map(|&rank| CardBurn { rank, ..CardBurn::default() }).collect(),
            copies: work.flows.iter().map(|&flow| Copied { flow, bytes: Bytes(0) }).collect(),
            ..Self::default()
        }
    }

    pub fn is_over(&self) -> bool {
        self.seconds >= self.planned_seconds
    }

    pub fn stopped_ranks(&self) -> Vec<Rank> {
        self.cards.iter().filter(|card| card.stopped.is_some()).map(|card| card.rank).collect()
    }

    pub fn stop(&mut self, rank: Rank, reason: StopReason) {
        self.cards.iter_mut().filter(|card| card.rank == rank).for_each(|card| card.stopped = Some(reason));
    }

    pub fn absorb(&mut self, interval: &Interval) {
        self.seconds += interval.seconds;
        self.mark_stretch(interval);
        let time = super::in_utc(jiff::Timestamp::from_second(interval.end as i64).unwrap_or_default());
        let mut copied = BTreeMap::new();
        for card in &mut self.cards {
            let Some(tally) = interval.cards.get(&card.rank) else { continue };
            card.absorb(tally, interval);
            copied.extend(tally.copied.iter().copied());
            for mismatch in tally.mismatches.iter().cloned() {
                Mismatch { seconds: self.seconds, time: time.clone(), rank: card.rank, ..mismatch }
                    .add_to(&mut self.mismatches);
            }
        }
        for copy in &mut self.copies {
            copy.bytes.0 = copy.bytes.0.saturating_add(copied.get(&copy.flow).map_or(0, |bytes| bytes.0));
        }
        let total = |sizes: &mut dyn Iterator<Item = u64>| sizes.fold(0, u64::saturating_add);
        self.products = total(&mut self.cards.iter().map(|card| card.products));
        self.memory_checked = Bytes(total(&mut self.cards.iter().map(|card| card.memory_checked.0)));
        self.copied = Bytes(total(&mut self.copies.iter().map(|copy| copy.bytes.0)));
        let shares =
            self.cards.iter().filter(|card| interval.cards.contains_key(&card.rank)).map(|card| card.memory_share);
        self.memory_share = shares.reduce(f64::min).unwrap_or(0.0);
    }

    fn mark_stretch(&mut self, &Interval { seconds, end, phase, .. }: &Interval) {
        let has_room = self.stretches.len() < MAX_STRETCHES;
        match self.stretches.last_mut() {
            _ if phase == BurnPhase::Steady => {}
            Some(last) if last.phase == phase && end - last.end < 2.0 * seconds + 1.0 => last.end = end,
            _ if has_room => self.stretches.push(Stretch { phase, start: end - seconds, end }),
            _ => {}
        }
    }

    /// Whether a card stayed for nearly all of it, so that its last figures are a warm card's.
    pub fn has_kept(&self, card: &CardBurn) -> bool {
        card.seconds >= 0.9 * self.seconds
    }

    /// Each card's warm throughput in each type, with the type as its label.
    pub fn measurements(&self) -> impl Iterator<Item = Measurement> {
        self.cards.iter().filter(|card| self.has_kept(card)).flat_map(|card| {
            card.throughput.iter().map(|(dtype, throughput)| Measurement {
                label: Some(dtype.to_string()),
                ..Measurement::measured(Suite::Burn, vec![card.rank], Bytes(0), throughput.warm(), Unit::Teraflops)
            })
        })
    }

    pub fn has_checked_anything(&self) -> bool {
        let sizes = [self.products, self.memory_checked.0, self.copied.0];
        sizes.into_iter().chain(self.cards.iter().map(|card| card.all_reduces)).any(|size| size > 0)
    }

    /// Every rank that it names.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        let of_mismatches = self.mismatches.iter().map(|mismatch| mismatch.checked);
        let of_omissions = self.cards.iter().flat_map(|card| &card.omissions).map(|omission| omission.checked);
        let flows = of_mismatches.chain(of_omissions).filter_map(Checked::flow);
        let ends = flows.chain(self.copies.iter().map(|copy| copy.flow)).flat_map(Flow::ranks);
        ends.chain(self.cards.iter().map(|card| card.rank)).chain(self.mismatches.iter().map(|mismatch| mismatch.rank))
    }
}

impl CardBurn {
    fn absorb(&mut self, tally: &Tally, interval: &Interval) {
        self.seconds += interval.seconds;
        self.rested_seconds += if interval.phase == BurnPhase::Rest { interval.seconds } else { 0.0 };
        for (dtype, products) in &tally.products {
            self.products = self.products.saturating_add(products.count);
            if interval.counts_throughput && products.seconds > 0.0 {
                let rate = products.operations / products.seconds / TERA;
                self.throughput.entry(*dtype).or_default().add(interval.end, rate);
            }
        }
        self.memory_checked.0 = self.memory_checked.0.saturating_add(tally.memory_checked.0);
        if tally.memory_covered > self.memory_covered {
            self.memory_covered = tally.memory_covered;
            self.memory_share = (tally.memory_covered.as_f64() / tally.memory_free.as_f64()).min(1.0);
        }
        self.all_reduces = self.all_reduces.saturating_add(tally.all_reduces);
        for omission in &tally.omissions {
            if self.omissions.iter().all(|known| known.checked != omission.checked) {
                self.omissions.push(omission.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::check::MAX_MISMATCHES;
    use super::*;

    #[test]
    fn a_long_burn_with_an_error_every_second_stays_small_and_counts_them_all() {
        let mut burn = Burn { cards: vec![CardBurn::default()], ..Burn::default() };
        for second in 0..20_000 {
            let mut tally = Tally::default();
            let operations = if second < 10_000 { 100e12 } else { 80e12 };
            tally.add_products(DataType::Fp16, Products { count: 50, operations, seconds: 1.0 });
            tally.note(Checked::Memory, Some(Difference { offset: 8, bits: Bits(1 << 63), words: 1 }));
            let cards = BTreeMap::from([(0, tally)]);
            burn.absorb(&Interval {
                seconds: 1.0,
                end: f64::from(second),
                phase: BurnPhase::Steady,
                counts_throughput: true,
                cards,
            });
        }
        let throughput = &burn.cards[0].throughput[&DataType::Fp16];
        assert!(throughput.points.len() <= MAX_POINTS && burn.mismatches.len() == MAX_MISMATCHES);
        assert_eq!((throughput.cold, throughput.warm(), burn.products), (100.0, 80.0, 1_000_000));
        assert_eq!(burn.mismatches.iter().map(|mismatch| mismatch.count).sum::<u64>(), 20_000);
        assert_eq!(serde_json::from_str::<Burn>(&serde_json::to_string(&burn).unwrap()).unwrap(), burn);
    }
}
