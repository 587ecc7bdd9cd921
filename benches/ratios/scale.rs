//! Simulated runs of up to 100,000 ranks.

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, Cost, SKEWBENCH, best, best_of, serial_share};

const HYBRID: &str = "hybrid_3d --model llama3-8b --tp 8 --pp 4";
const DP: &str = "dp --model gpt";
const GIB: f64 = 1073.0;

struct AnalyzedRun {
    folder: String,
    cost: Cost,
    operations: f64,
}

impl AnalyzedRun {
    fn of(bench: &mut Bench, job: &str, ranks: u32, iterations: u32) -> Result<Self> {
        let words = format!("simulate {job} --inject rank=77,slow=1.3 --ranks {ranks} -r {iterations}");
        let (folder, ..) = bench.run(bench.command(SKEWBENCH, &words))?;
        let mut few_files = bench.command("sh", "-c");
        few_files.args([r#"ulimit -n 1024 && exec "$0" analyze "$1" > found.txt"#, SKEWBENCH, &folder]);
        let (cost, found) = (best_of(2, &mut few_files)?, std::fs::read_to_string(bench.path("found.txt"))?);
        ensure!(found.starts_with("Verdict (simulated run): rank 77 is holding"), "the wrong ranks: {found}");
        let operations = bench.json(&format!("info {folder}"))?["operations"].as_f64().context("no operations")?;
        println!("  {job}, {ranks} ranks, {operations} operations: {cost}");
        Ok(Self { folder, cost, operations })
    }

    fn pace_over(&self, other: &Self) -> f64 {
        self.cost.seconds / self.operations / (other.cost.seconds / other.operations)
    }
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let (short, long) = (AnalyzedRun::of(bench, HYBRID, 1024, 3)?, AnalyzedRun::of(bench, HYBRID, 1024, 30)?);
    bench.check("time for ten times the iterations", long.cost.seconds / short.cost.seconds, ..=12.0);
    bench.check("memory for ten times the iterations", long.cost.megabytes / short.cost.megabytes, ..=2.0);
    let analyze = format!("analyze {}", long.folder);
    println!("  serial share of the longer: {:.2}", serial_share(bench.command(SKEWBENCH, &analyze), 2)?);
    let report = best_of(2, &mut bench.command(SKEWBENCH, &format!("report {} --out page.html", long.folder)))?;
    bench.check("report over analyze", report.seconds / long.cost.seconds, ..=1.5);
    if let Ok(earlier) = std::env::var("SKEWBENCH_EARLIER") {
        let theirs = best_of(2, &mut bench.command(&earlier, &analyze))?;
        bench.check("times faster than the earlier build", theirs.seconds / long.cost.seconds, 2.0..);
    }

    let wide = AnalyzedRun::of(bench, HYBRID, 16_384, 3)?;
    bench.check("time for an operation, 16,384 ranks over 1,024", wide.pace_over(&short), ..=1.5);
    bench.check("MB for 16,384 ranks", wide.cost.megabytes, ..=700.0);
    let info = best(&mut bench.command(SKEWBENCH, &format!("info {}", wide.folder)))?;
    bench.check("info over analyze", info.seconds / wide.cost.seconds, ..=0.2);

    let (narrow, widest) = (AnalyzedRun::of(bench, DP, 1024, 5)?, AnalyzedRun::of(bench, DP, 100_000, 5)?);
    bench.check("time for an operation, 100,000 ranks over 1,024", widest.pace_over(&narrow), ..=1.5);
    bench.check("MB for 100,000 ranks", widest.cost.megabytes, ..GIB);
    Ok(())
}
