//! How long a large search for layouts takes, and how far its estimates are from simulations of all ranks.

use anyhow::{Context, Result};

use crate::measure::{Bench, SKEWBENCH, cost, median, millis};

/// Each is run on each network. Their simulations are quick, and the last fills its hosts unevenly.
const JOBS: [&str; 3] =
    ["llama3-8b --ranks 32", "mixtral-8x7b --ranks 32 --seq-len 4096 --cp 1", "gpt2-xl --ranks 12 --global-batch 120"];
const NETWORKS: [&str; 2] = ["h100-ndr", "pcie-100gbe"];

pub fn run(bench: &mut Bench) -> Result<()> {
    let search = cost(&mut bench.command(SKEWBENCH, "layouts --model llama3-70b --ranks 512"))?;
    bench.check("seconds for Llama-3 70B on 512 ranks", search.seconds, ..10.0);
    for (network, job) in NETWORKS.into_iter().flat_map(|network| JOBS.map(|job| (network, job))) {
        let (found, mut errors) =
            (bench.json(&format!("layouts --model {job} --network {network} --simulate 0"))?, Vec::new());
        for layout in found["layouts"].as_array().context("no layouts")? {
            let proxy =
                layout["command"].as_str().and_then(|line| line.strip_prefix("mpirun ")).context("no command")?;
            let simulated = bench.simulated_millis(&format!("{proxy} --network {network}"))?;
            errors.push(100.0 * (millis(layout, "iteration_ns")? / simulated - 1.0));
        }
        let [least, most] = [f64::min, f64::max].map(|pick| errors.iter().copied().fold(0.0, pick));
        let (count, median) = (errors.len(), median(errors.into_iter().map(f64::abs).collect()));
        println!(
            "  {job} on {network}: {count} estimates, median error {median:.2}%, from {least:+.1}% to {most:+.1}%"
        );
    }
    Ok(())
}
