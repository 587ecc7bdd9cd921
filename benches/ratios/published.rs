//! `simulate` beside published runs on H100s. docs/layouts.md gives their sources.

use anyhow::{Context, Result, bail};

use crate::measure::{Bench, median};

/// A fit has ended once its run is this near to the published time.
const FIT_TOLERANCE: f64 = 1e-4;
const MAX_FIT_STEPS: u32 = 20;

/// Each line is a step's published seconds and its job. A framework's first is the one that is fitted.
const FRAMEWORKS: [(&str, &str); 2] = [("megatron", MEGATRON), ("torchtitan", TORCHTITAN)];
const MEGATRON: &str = "\
12.91 dp -n 8 --model llama3-8b --cp 2 --batch-size 32 --accumulate 32 --reduce-dtype bf16
14.72 hybrid_3d -n 64 --model llama3-70b --tp 4 --cp 2 --pp 4 --chunks 5 --batch-size 64 --microbatches 64 \
      --reduce-dtype bf16
14.98 hybrid_3d -n 2048 --model llama3-70b --tp 4 --cp 2 --pp 4 --chunks 5 --batch-size 64 --microbatches 64 \
      --reduce-dtype bf16
17.20 hybrid_3d -n 576 --model llama3.1-405b --tp 8 --cp 2 --pp 9 --chunks 7 --batch-size 63 --microbatches 63 \
      --reduce-dtype bf16
8.91 hybrid_3d -n 128 --model gpt3-175b --tp 4 --pp 8 --chunks 12 --batch-size 64 --microbatches 64 --reduce-dtype bf16
0.87 hybrid_3d -n 384 --model gpt-32b.toml --tp 8 --pp 1 --batch-size 4 --microbatches 1
29.70 hybrid_3d_moe -n 16 --model qwen3-30b-a3b --ep 16 --pp 1 --batch-size 64 --microbatches 64 --seq-len 4096 --fp8";
const TORCHTITAN: &str = "\
2.843 fsdp -n 8 --model llama3-8b --batch-size 2 --recompute selective
2.923 fsdp -n 128 --model llama3-8b --batch-size 2 --recompute selective
27.43 hybrid_3d -n 256 --model llama3-70b --tp 8 --pp 1 --batch-size 16 --microbatches 1 --recompute full
40.96 hybrid_3d -n 512 --model llama3.1-405b --tp 8 --pp 8 --batch-size 32 --microbatches 8 --recompute full --fp8";

const GPT_32B: &str =
    "family = 'gpt2'\nlayers = 48\nhidden = 7168\nheads = 56\nffn = 28672\nvocab = 131072\npositions = 4096\n";

struct PublishedRun {
    seconds: f64,
    job: String,
}

impl PublishedRun {
    fn parse(line: &str, like: &str) -> Result<Self> {
        let (seconds, job) = line.split_once(' ').context("no job")?;
        Ok(Self { seconds: seconds.parse()?, job: format!("{job} --like {like}") })
    }

    /// Its simulated step, over the published one.
    fn ratio(&self, bench: &mut Bench, efficiency: f64) -> Result<f64> {
        let mut h100: toml::Table = include_str!("../../configs/accelerators/h100.toml").parse()?;
        h100["efficiency"] = efficiency.into();
        std::fs::write(bench.path("fitted.toml"), h100.to_string())?;
        Ok(bench.simulated_millis(&format!("{} --accelerator fitted.toml", self.job))? / 1e3 / self.seconds)
    }

    /// Most of a step is compute, so scaling the efficiency by the error converges.
    fn fit(&self, bench: &mut Bench) -> Result<f64> {
        let mut efficiency = 0.5;
        for _ in 0..MAX_FIT_STEPS {
            let ratio = self.ratio(bench, efficiency)?;
            if (ratio - 1.0).abs() < FIT_TOLERANCE {
                return Ok(efficiency);
            }
            efficiency *= ratio;
        }
        bail!("no efficiency gives `{}` its published time", self.job)
    }
}

pub fn run(bench: &mut Bench) -> Result<()> {
    std::fs::write(bench.path("gpt-32b.toml"), GPT_32B)?;
    let mut errors = Vec::new();
    for (like, lines) in FRAMEWORKS {
        let runs = lines.lines().map(|line| PublishedRun::parse(line, like)).collect::<Result<Vec<_>>>()?;
        let efficiency = runs[0].fit(bench)?;
        println!("  an efficiency of {efficiency:.3}, from {}", runs[0].job);
        for run @ PublishedRun { seconds, job } in &runs[1..] {
            let ratio = run.ratio(bench, efficiency)?;
            println!("    {seconds} s, simulated {:.3} s ({:+.1}%): {job}", ratio * seconds, 100.0 * (ratio - 1.0));
            errors.push((ratio - 1.0).abs());
        }
    }
    bench.check("median error", median(errors), ..0.1);
    Ok(())
}
