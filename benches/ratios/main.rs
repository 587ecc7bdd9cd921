//! Speed and scale, as ratios to baselines measured in the same run. `make bench` runs it, and
//! docs/performance.md says what it measures. Arguments choose parts by name.

mod analyzer;
mod bare;
mod exports;
mod gemm;
mod importers;
mod inferred;
mod job;
mod kineto;
mod layouts;
mod live;
mod measure;
mod model;
mod proxies;
mod published;
mod pytorch;
mod record;
mod scale;
mod startup;
mod texts;

use std::process::ExitCode;

use anyhow::Result;

use self::measure::Bench;

type Part = fn(&mut Bench) -> Result<()>;

const PARTS: [(&str, Part); 16] = [
    ("nsys", analyzer::nsys),
    ("pytorch", pytorch::run),
    ("importers", importers::run),
    ("inferred", inferred::run),
    ("scale", scale::run),
    ("startup", startup::run),
    ("overlap", proxies::overlap),
    ("bare", proxies::without_compute),
    ("tracing", proxies::tracing),
    ("record", record::run),
    ("compute", proxies::compute),
    ("gemm", gemm::run),
    ("live", live::run),
    ("model", model::run),
    ("layouts", layouts::run),
    ("published", published::run),
];

fn main() -> Result<ExitCode> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if words.first().is_some_and(|word| word == bare::COMMAND) {
        return bare::run(&words[1..]).map(|()| ExitCode::SUCCESS);
    }
    if let [first, program, words @ ..] = &words[..]
        && first == measure::COMMAND
    {
        return measure::print_cost(program, words).map(|()| ExitCode::SUCCESS);
    }
    if words == [startup::COMMAND] {
        return startup::start_mpi().map(|()| ExitCode::SUCCESS);
    }
    if let Some(word) = words.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        anyhow::bail!("there is no part `{word}`; choose from {}", PARTS.map(|(name, _)| name).join(", "));
    }
    let mut bench = Bench::new()?;
    for (name, run) in PARTS.into_iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name)) {
        println!("{name}");
        run(&mut bench)?;
    }
    println!("{} missed", bench.missed);
    Ok(if bench.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
