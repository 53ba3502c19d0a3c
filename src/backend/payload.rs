//! The data that copies and collectives carry, and the check of what arrived.
//!
//! Buffers repeat a short seeded tile, so filling and checking run at the speed of `memcpy`. The tile's length is a
//! prime number of elements, so a block that lands at the wrong offset does not match.

use std::rc::Rc;

use super::Failure;
use crate::compute::{POISON, decode, encode};
use crate::units::{Bytes, Rank};
use crate::work::{Collective, CollectiveOp, CollectiveSpec, DataType, MemoryKernel, MemorySpec, ReduceOp};

const TILE_ELEMENTS: usize = 4093;
/// The largest factor of a product, and how many members contribute one: 3^4 is exact in every type.
const LARGEST_FACTOR: u64 = 3;
const FACTORS: usize = 4;

/// The right content of a buffer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern {
    runs: Vec<Run>,
    /// An average of floats is rounded in an order that the library chooses, so it is checked within this share.
    tolerance: Option<(DataType, f64)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Run {
    tile: Rc<[u8]>,
    /// Where in the endlessly repeated tile the run starts.
    phase: usize,
    len: usize,
}

/// A part of a pattern that repeats one tile.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub offset: usize,
    pub len: usize,
    /// The bytes after which it repeats.
    pub period: usize,
}

impl Pattern {
    /// What `source` sends in a copy. A shorter one is a prefix of a longer one.
    pub fn sent_by(source: Rank, bytes: Bytes, seed: u64) -> Self {
        let tile = (0..TILE_ELEMENTS).map(|i| 1 + (mix(seed, source, i) % 254) as u8).collect();
        Self { runs: vec![Run { tile, phase: 0, len: bytes.as_usize() }], tolerance: None }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a buffer must match it to the bit.
    pub fn is_exact(&self) -> bool {
        self.tolerance.is_none()
    }

    pub fn segments(&self) -> Vec<Segment> {
        let (mut segments, mut offset) = (Vec::new(), 0);
        for run in &self.runs {
            segments.push(Segment { offset, len: run.len, period: run.tile.len() });
            offset += run.len;
        }
        segments
    }

    /// The pieces that make up `len` bytes from `offset`, each with its position in those bytes.
    fn pieces(&self, offset: usize, len: usize) -> Vec<(usize, &[u8])> {
        let mut pieces = Vec::new();
        let mut start = 0;
        for run in &self.runs {
            let (mut at, end) = (offset.max(start), (offset + len).min(start + run.len));
            while at < end {
                let in_tile = (run.phase + at - start) % run.tile.len();
                let piece = &run.tile[in_tile..run.tile.len().min(in_tile + end - at)];
                pieces.push((at - offset, piece));
                at += piece.len();
            }
            start += run.len;
        }
        pieces
    }

    /// Fills `buffer` with the pattern's bytes from `offset` on.
    pub fn write(&self, offset: usize, buffer: &mut [u8]) {
        for (at, piece) in self.pieces(offset, buffer.len()) {
            buffer[at..at + piece.len()].copy_from_slice(piece);
        }
    }

    /// Compares `buffer` with the pattern's bytes from `offset` on, which must be a whole number of elements.
    pub fn check(&self, offset: usize, buffer: &[u8]) -> Result<(), Failure> {
        for (at, right) in self.pieces(offset, buffer.len()) {
            let found = &buffer[at..at + right.len()];
            let Some(wrong) = self.first_difference(found, right) else { continue };
            let what = if found[wrong] == POISON { "was never written" } else { "is wrong" };
            return Err(Failure::wrong_data(format!(
                "byte {} of {} {what} ({:#04x} for {:#04x})",
                offset + at + wrong,
                self.len(),
                found[wrong],
                right[wrong]
            )));
        }
        Ok(())
    }

    fn first_difference(&self, found: &[u8], right: &[u8]) -> Option<usize> {
        match self.tolerance {
            _ if found == right => None,
            None => found.iter().zip(right).position(|(found, right)| found != right),
            Some((dtype, share)) => {
                let close = |(found, right)| (value_of(dtype, found) / value_of(dtype, right) - 1.0).abs() <= share;
                let mut elements = found.chunks(dtype.size()).zip(right.chunks(dtype.size()));
                elements.position(|pair| !close(pair)).map(|element| element * dtype.size())
            }
        }
    }
}

/// One member's buffers in a collective. Either pattern is empty where the member has none, such as off the root.
#[derive(Clone, Debug)]
pub struct CollectiveData {
    pub input: Pattern,
    pub output: Pattern,
    /// Where input and output start in the one buffer of an in-place collective; 0 otherwise.
    pub input_offset: usize,
    pub output_offset: usize,
}

impl CollectiveData {
    pub fn new(collective: &Collective, member: usize, seed: u64) -> Self {
        use CollectiveOp::*;
        let CollectiveSpec { op, dtype, redop, root, in_place } = collective.spec;
        let members = collective.ranks.len();
        let values = Values { dtype, redop: op.reduces().then_some(redop), members, seed };
        let (whole, share) = (collective.bytes.as_usize(), collective.count() * dtype.size());
        let from = |source, phase, len| Run { tile: values.tile(|i| values.input(source, i) as f64), phase, len };
        let reduced = |phase, len| Run { tile: values.tile(|i| values.reduced(i)), phase, len };
        let own_share = member * share;

        let input = match op {
            Broadcast | Scatter if member != root => vec![],
            AllGather | Gather => vec![from(member, 0, share)],
            _ => vec![from(member, 0, whole)],
        };
        let output = match op {
            Reduce | Gather if member != root => vec![],
            AllReduce | Reduce => vec![reduced(0, whole)],
            ReduceScatter => vec![reduced(own_share, share)],
            AllGather | Gather => (0..members).map(|source| from(source, 0, share)).collect(),
            Alltoall => (0..members).map(|source| from(source, own_share, share)).collect(),
            Broadcast => vec![from(root, 0, whole)],
            Scatter => vec![from(root, own_share, share)],
            Sendrecv => vec![from((member + members - 1) % members, 0, whole)],
        };
        let inexact = op.reduces() && redop == ReduceOp::Avg && dtype.is_float();
        let tolerance = inexact.then(|| (dtype, ((members + 2) as f64 / values.exact_up_to(true) as f64).min(0.25)));
        Self {
            input: Pattern { runs: input, tolerance: None },
            output: Pattern { runs: output, tolerance },
            input_offset: if in_place && matches!(op, AllGather | Gather) { own_share } else { 0 },
            output_offset: if in_place && matches!(op, ReduceScatter | Scatter) { own_share } else { 0 },
        }
    }
}

/// The arrays of a memory kernel: its inputs, and what it must leave in `z`. A copy has no `y`.
#[derive(Clone, Debug)]
pub struct MemoryData {
    pub x: Pattern,
    pub y: Pattern,
    pub z: Pattern,
}

impl MemoryData {
    pub fn new(spec: &MemorySpec, seed: u64) -> Self {
        let values = Values { dtype: spec.dtype, redop: Some(ReduceOp::Sum), members: 2, seed };
        let array = |tile| Pattern { runs: vec![Run { tile, phase: 0, len: spec.bytes.as_usize() }], tolerance: None };
        let input = |member| array(values.tile(|i| values.input(member, i) as f64));
        match spec.kernel {
            MemoryKernel::Add => Self { x: input(0), y: input(1), z: array(values.tile(|i| values.reduced(i))) },
            MemoryKernel::Copy => Self { x: input(0), y: Pattern::default(), z: input(0) },
        }
    }
}

/// Small whole numbers, chosen so that a reduction is exact in any order.
struct Values {
    dtype: DataType,
    redop: Option<ReduceOp>,
    members: usize,
    seed: u64,
}

impl Values {
    fn exact_up_to(&self, at_full_precision: bool) -> u64 {
        match self.dtype {
            DataType::Fp8 => 16,
            DataType::Int8 | DataType::Uint8 => 127,
            DataType::Bf16 => 256,
            DataType::Fp16 => 2048,
            DataType::Fp64 if at_full_precision => 1 << 53,
            _ => 1 << 24,
        }
    }

    fn input(&self, member: usize, element: usize) -> u64 {
        let (random, limit) = (mix(self.seed, member, element), self.exact_up_to(false));
        // Where a group is too large for every member to count in every element, members take turns.
        let turn = (member + element) % self.members;
        match self.redop {
            Some(ReduceOp::Prod) if turn < FACTORS => 1 + random % LARGEST_FACTOR,
            Some(ReduceOp::Prod) => 1,
            Some(ReduceOp::Sum | ReduceOp::Avg) if turn as u64 >= limit => 0,
            Some(ReduceOp::Sum | ReduceOp::Avg) => 1 + random % (limit / self.members as u64).max(1),
            _ => 1 + random % limit,
        }
    }

    fn reduced(&self, element: usize) -> f64 {
        let inputs = (0..self.members).map(|member| self.input(member, element));
        match self.redop {
            Some(ReduceOp::Prod) => inputs.product::<u64>() as f64,
            Some(ReduceOp::Max) => inputs.max().unwrap_or(0) as f64,
            Some(ReduceOp::Min) => inputs.min().unwrap_or(0) as f64,
            Some(ReduceOp::Avg) => inputs.sum::<u64>() as f64 / self.members as f64,
            _ => inputs.sum::<u64>() as f64,
        }
    }

    fn tile(&self, value: impl Fn(usize) -> f64) -> Rc<[u8]> {
        let mut tile = vec![0; TILE_ELEMENTS * self.dtype.size()];
        for (index, element) in tile.chunks_mut(self.dtype.size()).enumerate() {
            // An average of integers is rounded down.
            encode(self.dtype, if self.dtype.is_float() { value(index) } else { value(index).floor() }, element);
        }
        tile.into()
    }
}

fn value_of(dtype: DataType, element: &[u8]) -> f64 {
    let mut value = [0.0];
    decode(dtype, element, &mut value);
    value[0]
}

fn mix(seed: u64, source: usize, element: usize) -> u64 {
    fastrand::Rng::with_seed(seed ^ ((source as u64) << 32) ^ element as u64).u64(..)
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;

    fn bytes_of(pattern: &Pattern) -> Vec<u8> {
        let mut buffer = vec![0; pattern.len()];
        pattern.write(0, &mut buffer);
        buffer
    }

    #[test]
    fn half_written_shifted_and_misaddressed_copies_fail() {
        let pattern = Pattern::sent_by(3, Bytes::kib(64), 1);
        let right = bytes_of(&pattern);
        assert_eq!(pattern.check(8192, &right[8192..]), Ok(()));

        let mut half = right.clone();
        half[32768..].fill(POISON);
        assert!(pattern.check(0, &half).unwrap_err().message.contains("byte 32768 of 65536 was never written"));
        assert!(pattern.check(0, &right[4096..]).is_err());
        assert!(pattern.check(0, &bytes_of(&Pattern::sent_by(4, Bytes::kib(64), 1))).is_err());
    }

    #[test]
    fn a_sum_in_low_precision_is_exact_and_needs_every_member() {
        let spec = CollectiveSpec { dtype: DataType::Bf16, ..CollectiveSpec::ALL_REDUCE };
        for members in [2, 7, 300] {
            let collective = Collective::new(spec, (0..members).collect(), Bytes(1200));
            let values = Values { dtype: spec.dtype, redop: Some(spec.redop), members, seed: 9 };
            let sum_of = |members: usize| -> Vec<u8> {
                let sum = |i| (0..members).fold(bf16::ZERO, |sum, m| sum + bf16::from_f64(values.input(m, i) as f64));
                (0..collective.count()).flat_map(|i| sum(i).to_le_bytes()).collect()
            };
            let output = CollectiveData::new(&collective, 0, 9).output;
            assert_eq!(output.check(0, &sum_of(members)), Ok(()));
            assert!(output.check(0, &sum_of(members - 1)).is_err());
        }
    }

    #[test]
    fn an_average_may_be_rounded_but_not_poisoned() {
        let spec = CollectiveSpec { redop: ReduceOp::Avg, ..CollectiveSpec::ALL_REDUCE };
        let output = CollectiveData::new(&Collective::new(spec, vec![0, 1, 2], Bytes(64)), 0, 1).output;
        let mut found = bytes_of(&output);
        found[0] ^= 1;
        assert_eq!(output.check(0, &found), Ok(()));
        found[60..].fill(POISON);
        assert!(output.check(0, &found).is_err());
    }
}
