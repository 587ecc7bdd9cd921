//! What is in the matrices: random numbers while they are timed, and under `--verify` ones whose product is known.
//!
//! Those are -1, 0 and 1, and repeat with two prime periods. Each period adds up to 0, and so does every run of as many
//! terms as both periods make together. So no part of a sum grows beyond what bf16 counts exactly, in whatever order a
//! library adds, and a result has few different values.

use anyhow::Result;
use half::{bf16, f16};

use super::calibration::time;
use crate::backend::{Arena, Backend, Matrices, Matrix};
use crate::executor::buffers::{encode, write_repeated};
use crate::program::Product;
use crate::units::Dtype;

const LEFT_PERIOD: usize = 61;
const RIGHT_PERIOD: usize = 59;
/// Elements are written and read about this many at a time.
const BLOCK: usize = 1 << 16;

fn decode(bytes: &[u8], dtype: Dtype) -> Vec<f32> {
    match dtype {
        Dtype::F16 => bytes.as_chunks().0.iter().map(|&one| f16::from_ne_bytes(one).to_f32()).collect(),
        Dtype::Bf16 => bytes.as_chunks().0.iter().map(|&one| bf16::from_ne_bytes(one).to_f32()).collect(),
        Dtype::F32 | Dtype::I64 | Dtype::U8 => bytes.as_chunks().0.iter().map(|&one| f32::from_ne_bytes(one)).collect(),
    }
}

/// The same on all ranks. A GPU draws less power over plain numbers, and then runs faster than it would in training.
pub fn fill(backend: &mut dyn Backend, matrices: &Matrices) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    for matrix in [Matrix::Left, Matrix::Right] {
        let block = encode((0..=BLOCK).map(|_| random.f32() - 0.5), matrices.dtype);
        write_repeated(backend, Arena::Matrix(matrix), 0..matrices.bytes[matrix as usize], &block)?;
    }
    Ok(())
}

fn pattern(period: usize) -> Vec<i32> {
    let mut values = [-1, 0, 1].repeat(period / 3);
    values.resize(period, 0);
    fastrand::Rng::with_seed(period as u64).shuffle(&mut values);
    values
}

/// A result's element, by where in their periods its row of the left matrix and its column of the right one begin.
fn expected(Product { inner, columns, .. }: Product) -> Vec<Vec<f32>> {
    let (left, right) = (pattern(LEFT_PERIOD), pattern(RIGHT_PERIOD));
    let element = |row: usize, column: usize| {
        let term = |at: usize| left[(row + at) % LEFT_PERIOD] * right[(at * columns + column) % RIGHT_PERIOD];
        (0..inner % (LEFT_PERIOD * RIGHT_PERIOD)).map(term).sum::<i32>() as f32
    };
    (0..LEFT_PERIOD).map(|row| (0..RIGHT_PERIOD).map(|column| element(row, column)).collect()).collect()
}

/// Describes the first wrong element of these `products`. The matrices are overwritten.
pub fn wrong_product(backend: &mut dyn Backend, dtype: Dtype, products: &[Product]) -> Result<Option<String>> {
    let each = dtype.bytes() as usize;
    for &product in products {
        let [left, right] = [LEFT_PERIOD, RIGHT_PERIOD].map(|period| pattern(period).repeat(BLOCK / period));
        let [left, right] = [left, right].map(|values| encode(values.into_iter().map(|value| value as f32), dtype));
        // An earlier product may have left the right values in the result.
        for (matrix, block) in [(Matrix::Left, left), (Matrix::Right, right), (Matrix::Result, vec![0xff; BLOCK])] {
            write_repeated(backend, Arena::Matrix(matrix), 0..each * product.elements()[matrix as usize], &block)?;
        }
        time(backend, &[product])?;
        let (Product { rows, inner, columns }, expected) = (product, expected(product));
        for first in (0..rows * columns).step_by(BLOCK) {
            let mut bytes = vec![0; each * BLOCK.min(rows * columns - first)];
            backend.read(Arena::Matrix(Matrix::Result), each * first, &mut bytes)?;
            for (at, found) in (first..).zip(decode(&bytes, dtype)) {
                let (row, column) = (at / columns, at % columns);
                let right = expected[row * inner % LEFT_PERIOD][column % RIGHT_PERIOD];
                if found != right {
                    return Ok(Some(format!(
                        "{rows} x {inner} by {inner} x {columns} in {dtype} gave {found} in row {row}, column {column}, \
                         and not {right}"
                    )));
                }
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_sum_is_exact_in_bf16() {
        let (left, right) = (pattern(LEFT_PERIOD), pattern(RIGHT_PERIOD));
        // With this stride, the terms go through every pair of places once. With none, the right factor is constant.
        for stride in 0..RIGHT_PERIOD {
            let terms =
                (0..LEFT_PERIOD * RIGHT_PERIOD).map(|at| left[at % LEFT_PERIOD] * right[at * stride % RIGHT_PERIOD]);
            let (sum, least, most) = terms
                .fold((0, 0, 0), |(sum, least, most), term| (sum + term, least.min(sum + term), most.max(sum + term)));
            assert!(sum == 0 && most - least <= 256, "stride {stride}: {least} to {most}");
        }
    }
}
