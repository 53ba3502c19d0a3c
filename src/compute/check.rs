//! Whether a GEMM's result is right, judged against FP64 (which is exact for INT8).
//!
//! Columns of B and of D are folded in the same way, and A times the folded B must equal the folded D. Small products
//! keep every column. Large ones add up blocks of columns with random signs, which covers every element at a small
//! share of the product's cost. An activation is not linear, so there one column in each few is compared.

use super::element::{activate, amplitude, decode, epsilon};
use super::{Operands, POISON};
use crate::work::{DataType, Epilogue, GemmSpec};

/// Up to this much work, every element is compared.
const MAX_FLOPS_IN_FULL: f64 = (1u64 << 26) as f64;
/// Rounding errors grow with the root of this, and must stay well below one wrong element's.
const PROJECTED_COLUMNS: usize = 256;
/// The narrowest tile of a matrix unit, so that each tile has a column that is compared.
const SAMPLED_EVERY: usize = 16;
/// How many columns of A are widened at a time.
const PANEL_COLUMNS: usize = 128;
/// Kernels that split K may round partial sums to the output's type, whatever the size of the final value.
const PARTIAL_ROUNDINGS: f64 = 4.0;
/// Some FP8 matrix units keep only 13 bits between their FP32 accumulations.
const FP8_ACCUMULATION: f64 = 1.0 / 64.0;
/// Kernels use a fast tanh.
const GELU_ERROR: f64 = 2e-3;

/// What is wrong with a result.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub String);

/// Each `width` columns become one: their sum with these weights.
struct Fold {
    width: usize,
    weights: Vec<f64>,
}

impl Fold {
    fn new(spec: &GemmSpec, seed: u64) -> Self {
        let columns = 0..spec.shape.n() as usize;
        let mut rng = fastrand::Rng::with_seed(!seed);
        if spec.flops() <= MAX_FLOPS_IN_FULL {
            Self { width: 1, weights: vec![1.0; columns.len()] }
        } else if matches!(spec.epilogue, Epilogue::Relu | Epilogue::Gelu) {
            let weights = columns.map(|column| f64::from(column % SAMPLED_EVERY == 0)).collect();
            Self { width: SAMPLED_EVERY, weights }
        } else {
            Self { width: PROJECTED_COLUMNS, weights: columns.map(|_| if rng.bool() { 1.0 } else { -1.0 }).collect() }
        }
    }

    fn columns(&self) -> usize {
        self.weights.len().div_ceil(self.width)
    }

    fn add(&self, column: usize, values: &[f64], folded: &mut [f64]) {
        let weight = self.weights[column];
        for (sum, value) in folded[column / self.width * values.len()..].iter_mut().zip(values) {
            *sum += weight * value;
        }
    }
}

/// How far one element may be from the reference, apart from the rounding of its own value.
fn tolerance(spec: &GemmSpec) -> f64 {
    let k = spec.shape.k() as f64;
    // A product of two uniform values has a third of the amplitude squared as its deviation. 1 allows for a bias.
    let typical = amplitude(spec.dtype).powi(2) * k.sqrt() / 3.0 + 1.0;
    // Rounding errors add up as a random walk, and the truncation of matrix units in a straight line.
    let additions = 8.0 * k.sqrt() + k / 4.0;
    let accumulation = match spec.dtype {
        DataType::Int8 => 0.0,
        DataType::Fp64 => additions * f64::EPSILON,
        DataType::Fp8 => FP8_ACCUMULATION,
        _ => (additions * epsilon(DataType::Fp32)).min(FP8_ACCUMULATION),
    };
    let activation = if spec.epilogue == Epilogue::Gelu { GELU_ERROR } else { 0.0 };
    typical * (accumulation + PARTIAL_ROUNDINGS * epsilon(spec.output)) + activation
}

impl Operands {
    /// `d` is the whole output, padding included, after a run that began with it poisoned.
    pub fn check(&self, d: &[u8]) -> Result<(), Mismatch> {
        if d.len() != self.matrices[2].bytes() {
            return Err(Mismatch(format!("the result has {} bytes, not {}", d.len(), self.matrices[2].bytes())));
        }
        let fold = Fold::new(&self.spec, self.seed);
        self.spec.shape.products().try_for_each(|[index_a, index_b, index_d]| {
            let compared = self.folded_d(d, index_d, &fold).and_then(|found| {
                self.compare(&found, &self.a_times(index_a, &self.folded_b(index_b, &fold), fold.columns()), &fold)
            });
            let place = if self.matrices[2].count > 1 { format!("in matrix {index_d}, ") } else { String::new() };
            compared.map_err(|what| Mismatch(format!("{place}{what}")))
        })
    }

    /// Also scans every element for poison, and the padding for stray writes.
    fn folded_d(&self, d: &[u8], index: usize, fold: &Fold) -> Result<Vec<f64>, String> {
        let matrix = self.matrices[2];
        let size = matrix.dtype.size();
        let (mut folded, mut values) = (vec![0.0; matrix.rows * fold.columns()], vec![0.0; matrix.rows]);
        let poison = |bytes: &[u8]| bytes.iter().all(|byte| *byte == POISON);
        for column in 0..matrix.columns {
            let bytes = matrix.column(index, column);
            decode(matrix.dtype, &d[bytes.clone()], &mut values);
            if let Some(row) = values.iter().position(|value| !value.is_finite()) {
                let unwritten = poison(&d[bytes][row * size..][..size]);
                let what = if unwritten { "was never written" } else { "is not a finite number" };
                return Err(format!("row {row} of column {column} {what}"));
            }
            if !poison(&d[bytes.end..bytes.start + matrix.leading * size]) {
                return Err(format!("the padding after column {column} was overwritten"));
            }
            fold.add(column, &values, &mut folded);
        }
        Ok(folded)
    }

    /// op(B), folded: k rows, column-major.
    fn folded_b(&self, index: usize, fold: &Fold) -> Vec<f64> {
        let (matrix, k) = (self.matrices[1], self.spec.shape.k() as usize);
        let (mut folded, mut values) = (vec![0.0; k * fold.columns()], vec![0.0; matrix.rows]);
        for column in 0..matrix.columns {
            decode(matrix.dtype, &self.b[matrix.column(index, column)], &mut values);
            if self.spec.layout.transposes_b() {
                for (slot, (values, weights)) in
                    values.chunks(fold.width).zip(fold.weights.chunks(fold.width)).enumerate()
                {
                    folded[slot * k + column] = values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
                }
            } else {
                fold.add(column, &values, &mut folded);
            }
        }
        folded
    }

    /// op(A) times `right`, a panel of A at a time.
    fn a_times(&self, index: usize, right: &[f64], columns: usize) -> Vec<f64> {
        let (matrix, m, k) = (self.matrices[0], self.spec.shape.m() as usize, self.spec.shape.k() as usize);
        let mut product = vec![0.0; m * columns];
        let mut panel = vec![0.0; matrix.rows * PANEL_COLUMNS.min(matrix.columns)];
        for first in (0..matrix.columns).step_by(PANEL_COLUMNS) {
            let width = PANEL_COLUMNS.min(matrix.columns - first);
            for (column, values) in (first..first + width).zip(panel.chunks_mut(matrix.rows)) {
                decode(matrix.dtype, &self.a[matrix.column(index, column)], values);
            }
            // A panel holds whole rows of a transposed A, and whole columns otherwise.
            let (rows, depth, strides, right, product) = match self.spec.layout.transposes_a() {
                true => (width, k, [k as isize, 1], right, &mut product[first..]),
                false => (m, width, [1, m as isize], &right[first..], &mut product[..]),
            };
            // SAFETY: `panel` holds rows × depth elements at these strides. `right` and `product` are column-major
            // with k and m rows, and start `first` rows in only where `width` of their rows are used.
            unsafe {
                let (a, b, c) = (panel.as_ptr(), right.as_ptr(), product.as_mut_ptr());
                let (ldb, ldc) = (k as isize, m as isize);
                matrixmultiply::dgemm(rows, depth, columns, 1.0, a, strides[0], strides[1], b, 1, ldb, 1.0, c, 1, ldc);
            }
        }
        product
    }

    fn compare(&self, found: &[f64], product: &[f64], fold: &Fold) -> Result<(), String> {
        let (spec, rows) = (&self.spec, self.matrices[2].rows);
        let mut bias = vec![0.0; rows];
        decode(spec.output, &self.bias, &mut bias);
        let (per_element, rounding) = (tolerance(spec), epsilon(spec.output));
        for (slot, weights) in fold.weights.chunks(fold.width).enumerate() {
            let terms = weights.iter().filter(|weight| **weight != 0.0).count();
            let (allowed, biases) = (per_element * (terms as f64).sqrt(), weights.iter().sum::<f64>());
            for row in 0..rows {
                let right = activate(spec.epilogue, product[slot * rows + row] + biases * bias[row]);
                let found = found[slot * rows + row];
                if (found - right).abs() > allowed + rounding * right.abs() {
                    let first = slot * fold.width;
                    let place = match terms {
                        1 => format!("row {row} of column {first} is"),
                        _ => format!("row {row} of columns {first} to {} projects to", first + terms - 1),
                    };
                    return Err(format!("{place} {found:.6}, not {right:.6}"));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
