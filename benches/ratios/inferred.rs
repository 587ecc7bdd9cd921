//! Large jobs whose groups must be inferred, beside the same jobs with their groups recorded.

use anyhow::{Result, ensure};

use crate::exports::{self, Groups};
use crate::job::{Job, SLOW_RANK, Shape};
use crate::measure::{Bench, SKEWBENCH, best_of};

fn seconds(bench: &Bench, shape: Shape, groups: Groups) -> Result<f64> {
    let (job, folder) = (Job { shape, steps: 30 }, bench.path("exports"));
    let collectives = exports::write(job, groups, &folder)?;
    let found = bench.json("analyze exports")?;
    let (matched, stragglers) = (&found["totals"]["collectives"], &found["stragglers"]);
    ensure!(
        *matched == collectives && stragglers[0]["rank"] == SLOW_RANK && stragglers[1].is_null(),
        "a quick wrong answer: {matched} of {collectives} collectives, and {stragglers}"
    );
    let cost = best_of(3, &mut bench.command(SKEWBENCH, "analyze exports"))?;
    println!(
        "  {} ranks, groups {}: {cost}",
        job.ranks(),
        if groups == Groups::Recorded { "recorded" } else { "inferred" }
    );
    std::fs::remove_dir_all(folder)?;
    Ok(cost.seconds)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let layered = |ranks: i64| Shape::Layered { tp: 8, dp: ranks / 32, pp: 4 };
    seconds(bench, Shape::Layered { tp: 4, dp: 4, pp: 2 }, Groups::Unrecorded)?;
    seconds(bench, layered(128), Groups::Unrecorded)?;
    let inferred = seconds(bench, layered(512), Groups::Unrecorded)?;
    let recorded = seconds(bench, layered(512), Groups::Recorded)?;
    bench.check("TP x DP x PP, 512 ranks: inferred over recorded", inferred / recorded, ..=2.0);
    let largest = seconds(bench, layered(4096), Groups::Unrecorded)?;
    bench.check("4,096 ranks over 512", largest / inferred, ..=12.0);

    let ddp = Shape::Layered { tp: 1, dp: 2048, pp: 1 };
    let (inferred, recorded) = (seconds(bench, ddp, Groups::Unrecorded)?, seconds(bench, ddp, Groups::Recorded)?);
    bench.check("DDP, 2,048 ranks: inferred over recorded", inferred / recorded, ..=2.0);
    Ok(())
}
