//! How long a healthy device takes over each product. All ranks measure at once, as they will compute, and agree.

use anyhow::Result;

use super::cycle::ProductCycle;
use crate::backend::{Backend, World};
use crate::program::{Action, InstructionId, Product, Program};
use crate::stats::median;
use crate::units::{Nanos, Rank, Span};

/// A product is timed with twice the rows, and then twice as often, until it takes this long. By then more rows are no
/// faster each, and the launches do not show.
const SAMPLE: Nanos = Nanos::millis(40);
const FIRST_ROWS: usize = 16;
/// A GPU's queue holds so many launches.
const MAX_REPEATS: usize = 256;
const SAMPLES: usize = 5;
/// Each refit cuts the products anew, and so comes nearer.
const REFITS: usize = 3;

/// All ranks call this together. No piece of a product is going to take much longer than `longest_piece`.
/// Also gives each distinct product, with as many rows as it was timed with.
pub fn calibrate(
    backend: &mut dyn Backend,
    world: &World,
    products: &[Product],
    longest_piece: Nanos,
) -> Result<(ProductCycle, Vec<Product>)> {
    let mut timed: Vec<(Product, Product, f64)> = Vec::new();
    let mut cycle = Vec::new();
    for &product in products {
        if !timed.iter().any(|(known, ..)| *known == product) {
            let sample = sample_of(backend, world, product, longest_piece)?;
            let times = (0..SAMPLES).map(|_| time(backend, &sample)).collect::<Result<Vec<_>>>()?;
            let row_time = usual_time(world, times) / (sample[0].rows * sample.len()) as f64;
            timed.push((product, sample[0], row_time));
        }
        cycle.extend(timed.iter().find(|(known, ..)| *known == product).map(|&(.., row_time)| (product, row_time)));
    }
    Ok((ProductCycle::new(cycle), timed.into_iter().map(|(_, piece, _)| piece).collect()))
}

/// A product that is cut short costs more for each row. So the start of `program` is timed as it will be cut, with its
/// compute `scale` times as long. All ranks call this together, with the same program.
pub fn refit(
    backend: &mut dyn Backend,
    world: &World,
    cycle: &mut ProductCycle,
    program: &Program,
    scale: impl Fn(&ProductCycle) -> f64,
) -> Result<()> {
    for _ in 0..REFITS {
        cycle.restart();
        let (scale, mut planned, mut sample) = (scale(cycle), Nanos::ZERO, Vec::new());
        for instruction in &program.instructions {
            let Action::Compute(length) = instruction.action else { continue };
            // In longer steps the cuts do not show.
            if planned + length.scaled(scale) > SAMPLE + SAMPLE || sample.len() >= MAX_REPEATS {
                break;
            }
            planned += length.scaled(scale);
            sample.extend_from_slice(cycle.take(length.scaled(scale)));
        }
        if sample.is_empty() {
            break;
        }
        let times = (0..REFITS).map(|_| time(backend, &sample)).collect::<Result<_>>()?;
        cycle.slow_down(usual_time(world, times) / planned.as_f64());
    }
    Ok(())
}

/// The median rank's median. It is the lower one, so that of two ranks the faster counts.
fn usual_time(world: &World, times: Vec<Nanos>) -> f64 {
    let usual = world.broadcast(Rank::ROOT, &median(world.gather(&median(times)).into_iter().flatten()));
    usual.unwrap_or_default().as_f64().max(1.0)
}

/// The same on all ranks.
fn sample_of(backend: &mut dyn Backend, world: &World, whole: Product, longest_piece: Nanos) -> Result<Vec<Product>> {
    let mut sample = vec![Product { rows: whole.rows.min(FIRST_ROWS), ..whole }];
    loop {
        // A library chooses and loads its kernel the first time that it meets a shape.
        let (taken, rows) = (world.longest(time(backend, &sample)?.min(time(backend, &sample)?)), sample[0].rows);
        if taken >= SAMPLE || sample.len() >= MAX_REPEATS {
            return Ok(sample);
        } else if rows < whole.rows && sample.len() == 1 && taken < longest_piece {
            sample[0].rows = whole.rows.min(2 * rows);
        } else {
            sample.extend_from_within(..);
        }
    }
}

pub fn time(backend: &mut dyn Backend, products: &[Product]) -> Result<Nanos> {
    let mut spans = [Span::default()];
    backend.begin()?;
    backend.multiply(InstructionId(0), products)?;
    backend.finish(spans[..].as_mut())?;
    Ok(spans[0].length())
}
