//! How well `simulate` foretells real runs on two ranks, once its latency and bandwidth are fitted to two others.

use anyhow::{Context, Result};

use crate::measure::{Bench, SKEWBENCH, millis};
use crate::proxies::DP;

const JOBS: [(&str, &str, &str); 7] = [
    ("dp", DP, "--model gpt --forward-ms 0 --backward-ms 0"),
    ("dp", DP, "--model gpt --forward-ms 100 --backward-ms 200"),
    ("fsdp", env!("CARGO_BIN_EXE_fsdp"), "--model gpt --forward-ms 0 --backward-ms 0"),
    ("fsdp", env!("CARGO_BIN_EXE_fsdp"), "--model gpt --forward-ms 200 --backward-ms 400"),
    ("hybrid_2d", env!("CARGO_BIN_EXE_hybrid_2d"), "--model gpt --pp 2"),
    ("hybrid_3d", env!("CARGO_BIN_EXE_hybrid_3d"), "--model gpt --tp 2 --pp 1"),
    ("hybrid_3d_moe", env!("CARGO_BIN_EXE_hybrid_3d_moe"), "--ep 2 --pp 1"),
];

/// The mean bytes and nanoseconds of an all-reduce.
fn all_reduce(bench: &mut Bench, job: &str) -> Result<(f64, f64)> {
    let (_, summary, _) = bench.run(bench.mpirun(DP, &format!("{job} --forward-ms 0 --backward-ms 0 -r 9")))?;
    let field = |name: &str| summary["collectives"][0][name].as_f64().with_context(|| format!("no {name}"));
    Ok((field("bytes")? / field("count")?, field("transfer_ns")? / field("count")?))
}

pub fn run(bench: &mut Bench) -> Result<()> {
    std::fs::write(
        bench.path("small.toml"),
        "family = 'totals'\nlayers = 1\nhidden = 1\npositions = 1\nparameters = 1000\n",
    )?;
    let (small, large) =
        (all_reduce(bench, "--model small.toml --buckets 100")?, all_reduce(bench, "--model vit-b --buckets 10")?);
    // On two ranks an all-reduce takes two latencies, and sends its size.
    let bandwidth = (large.0 - small.0) / (large.1 - small.1);
    let latency = (small.1 - small.0 / bandwidth).max(0.0) / 2e3;
    println!("  fitted: {latency:.2} us, {bandwidth:.2} GB/s");
    let link = format!("latency_us = {latency}\nbandwidth_gb_s = {bandwidth}\n");
    std::fs::write(
        bench.path("fitted.toml"),
        format!("ranks_per_node = 2\n[within_host]\n{link}[between_hosts]\n{link}"),
    )?;
    for (mode, program, flags) in JOBS {
        let (_, real, _) = bench.run(bench.mpirun(program, flags))?;
        let (_, told, _) =
            bench.run(bench.command(SKEWBENCH, &format!("simulate {mode} --ranks 2 --network fitted.toml {flags}")))?;
        let (real, told) = (millis(&real, "median_iteration_ns")?, millis(&told, "median_iteration_ns")?);
        println!("  {mode} {flags}: {real:.0} ms, simulated {told:.0} ms ({:+.0}%)", 100.0 * (told / real - 1.0));
    }
    Ok(())
}
