//! Seeded random matrices, laid out as a BLAS library takes them.

use std::ops::Range;

use super::element::{amplitude, encode};
use super::{Buffer, POISON};
use crate::units::Bytes;
use crate::work::{DataType, Epilogue, GemmSpec};

/// Matrices are stitched from random stretches of a pool of random elements, which runs at the speed of `memcpy`.
const POOL_ELEMENTS: usize = 1 << 14;
const STRETCH_ELEMENTS: usize = 251;
/// Tiny products would need thousands of sets to outgrow a cache, and are bound by latency anyway.
const MAX_SETS: usize = 32;

/// How a batch of column-major matrices lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    pub dtype: DataType,
    pub rows: usize,
    pub columns: usize,
    /// Elements from one column to the next.
    pub leading: usize,
    /// How many matrices follow each other.
    pub count: usize,
}

impl Matrix {
    /// A, B and D as they are stored, with `padding` unused elements after each column.
    pub fn of(spec: &GemmSpec, padding: usize) -> [Self; 3] {
        let (sizes, counts) = (spec.stored_sizes(), spec.shape.matrices());
        let dtypes = [spec.dtype, spec.dtype, spec.output];
        std::array::from_fn(|i| {
            let [rows, columns] = sizes[i].map(|size| size as usize);
            Self { dtype: dtypes[i], rows, columns, leading: rows + padding, count: counts[i] as usize }
        })
    }

    /// Elements from one matrix to the next.
    pub const fn stride(&self) -> usize {
        self.leading * self.columns
    }

    /// The byte at which matrix `index` starts.
    pub const fn offset(&self, index: usize) -> usize {
        index * self.stride() * self.dtype.size()
    }

    pub const fn bytes(&self) -> usize {
        self.offset(self.count)
    }

    /// The bytes of one column, without its padding.
    pub fn column(&self, index: usize, column: usize) -> Range<usize> {
        let start = self.offset(index) + column * self.leading * self.dtype.size();
        start..start + self.rows * self.dtype.size()
    }

    /// Uniform values, with poison in the padding so that a kernel which reads it spoils its result.
    fn random(&self, rng: &mut fastrand::Rng) -> Buffer {
        let size = self.dtype.size();
        let mut pool = vec![0; (POOL_ELEMENTS.min(self.bytes()) + STRETCH_ELEMENTS) * size];
        for element in pool.chunks_mut(size) {
            encode(self.dtype, amplitude(self.dtype) * (2.0 * rng.f64() - 1.0), element);
        }
        let mut buffer = Buffer::filled(POISON, self.bytes());
        for column in buffer.chunks_mut(self.leading * size) {
            for stretch in column[..self.rows * size].chunks_mut(STRETCH_ELEMENTS * size) {
                let start = rng.usize(..pool.len() / size - STRETCH_ELEMENTS) * size;
                stretch.copy_from_slice(&pool[start..start + stretch.len()]);
            }
        }
        buffer
    }
}

/// The inputs of one GEMM, ready to upload. D must hold [`POISON`] throughout before the run that is checked.
///
/// FP8 is OCP E4M3. Read as FNUZ, the same bytes are valid and worth half, so an alpha of 4 gives the same result.
#[derive(Clone)]
pub struct Operands {
    pub spec: GemmSpec,
    /// A, B and D.
    pub matrices: [Matrix; 3],
    pub a: Buffer,
    pub b: Buffer,
    /// One element of the output's type for each row of D. Empty unless the epilogue is a bias.
    pub bias: Buffer,
    pub(super) seed: u64,
}

impl Operands {
    pub fn new(spec: &GemmSpec, padding: usize, seed: u64) -> Self {
        let matrices @ [a, b, d] = Matrix::of(spec, padding);
        let bias = Matrix { columns: 1, leading: d.rows, count: usize::from(spec.epilogue == Epilogue::Bias), ..d };
        let mut rng = fastrand::Rng::with_seed(seed);
        let [a, b, bias] = [a, b, bias].map(|matrix| matrix.random(&mut rng));
        Self { spec: spec.clone(), matrices, a, b, bias, seed }
    }
}

/// How many sets of matrices to take in turn so that together they outgrow `cache`, within `room`. At least 1.
pub fn rotating_sets(spec: &GemmSpec, cache: Bytes, room: Bytes) -> usize {
    let set = spec.memory_needed().0;
    ((cache.0 / set + 1).min(room.0 / set) as usize).clamp(1, MAX_SETS)
}
