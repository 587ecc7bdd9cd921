//! Each command's flags, and the values that they take.

use std::collections::BTreeSet;
use std::fs;

use crate::common::{PROXIES, Scratch, subcommands};
use crate::{Names, run_line};

/// A proxy's help has only the backends that are built in. `make test` builds in all.
const OPTIONAL_BACKENDS: [(&str, bool); 5] = [
    ("nccl", cfg!(feature = "nccl")),
    ("mpi_gpu_cuda", cfg!(feature = "mpi_gpu_cuda")),
    ("rccl", cfg!(feature = "rccl")),
    ("mpi_gpu_hip", cfg!(feature = "mpi_gpu_hip")),
    ("oneccl", cfg!(feature = "oneccl")),
];

/// For each flag whose values are not all in a help, a line that takes one at `{}`. What it prints, or writes to
/// `out.csv`, tells the values apart.
const TRIALS: [(&str, &str); 12] = [
    ("--accelerator", "plan dp --ranks 2 --accelerator {}"),
    ("--dtype", "plan dp --ranks 2 --dtype {}"),
    ("--format", "export old/v1 --format {} -o out.csv"),
    ("--inject", "plan dp --ranks 16 --inject {}"),
    ("--model", "models --json --model {}"),
    ("--network", "simulate dp --ranks 2 --no-trace --network {}"),
    ("--pattern", "plan fsdp --ranks 2 --pattern {}"),
    ("--reduce-dtype", "plan dp --ranks 2 --reduce-dtype {}"),
    ("--schedule", "plan hybrid_2d --ranks 2 --schedule {}"),
    ("--table", "export old/v1-nodes --format csv --ranks-per-node 1 --table {} -o out.csv"),
    ("--to", "analyze old/v1 --to {}"),
    ("MODE", "plan {} --ranks 8"),
];

pub fn add_names(names: &mut Names, listed: &Names, scratch: &Scratch) {
    let help = |command: &str| run_line(scratch, &format!("{command} --help")).succeeded().stdout;
    let launched = || PROXIES.into_iter().chain(["netcheck", "replay"]);
    let commands = subcommands(&help("skewbench")).into_iter().map(|command| format!("skewbench {command}"));
    for command in commands.chain(launched().map(str::to_owned)) {
        add_from_help(names, &command, &help(&command));
    }
    for (backend, _) in OPTIONAL_BACKENDS.into_iter().filter(|(_, is_built)| !is_built) {
        launched().for_each(|proxy| names.add(&format!("{proxy} --backend"), backend));
    }
    // What is built in must be listed, and what is listed must work.
    let built_in = built_in(scratch);
    for (flag, line) in TRIALS {
        let output = |value: &str| output(scratch, &line.replace("{}", value));
        let candidates = |place: &str| BTreeSet::from_iter([listed.of(place), built_in.of(place)].concat());
        for value in candidates(flag) {
            output(value).inspect(|_| names.add(flag, value));
        }
        let place = format!("aliases of {flag}");
        for pair in candidates(&place) {
            let (alias, value) = pair.split_once(':').unwrap();
            output(alias).filter(|own| Some(own) == output(value).as_ref()).inspect(|_| names.add(&place, pair));
        }
    }
}

/// In a help, a flag or a positional argument has a line of its own, and its text is indented further.
fn add_from_help(names: &mut Names, command: &str, help: &str) {
    let mut entries: Vec<(&str, String)> = Vec::new();
    for line in help.split("\nExamples").next().unwrap().lines() {
        if !line.starts_with("       ") && line.trim_start().starts_with(['-', '<']) {
            entries.push((line, String::new()));
        }
        if let Some((_, text)) = entries.last_mut() {
            *text += &format!("{}\n", line.trim());
        }
    }
    for (head, text) in entries {
        let words = Vec::from_iter(head.split([' ', ',']).filter(|word| !word.is_empty()));
        let flags = Vec::from_iter(words.iter().take_while(|word| word.starts_with('-')));
        flags.iter().for_each(|flag| names.add(command, flag));
        let argument = flags.last().map_or(words[0].trim_matches(['<', '>']), |flag| flag);
        possible_values(&text).iter().for_each(|value| names.add(&format!("{command} {argument}"), value));
    }
}

/// Clap lists them in brackets, or a line each where they have texts.
fn possible_values(text: &str) -> Vec<String> {
    if let Some((_, rest)) = text.replace('\n', " ").split_once("[possible values: ") {
        return rest.split(']').next().unwrap().split(", ").map(str::to_owned).collect();
    }
    let lines = text.lines().skip_while(|line| *line != "Possible values:");
    lines.filter_map(|line| line.strip_prefix("- ")?.split(':').next()).map(str::to_owned).collect()
}

fn built_in(scratch: &Scratch) -> Names {
    let (mut names, catalog) = (Names::default(), scratch.json("models"));
    for model in catalog["models"].as_array().unwrap() {
        let name = model["name"].as_str().unwrap();
        names.add("--model", name);
        for alias in model["aliases"].as_array().unwrap() {
            names.add("aliases of --model", &format!("{}:{name}", alias.as_str().unwrap()));
        }
    }
    for accelerator in catalog["accelerators"].as_array().unwrap() {
        names.add("--accelerator", accelerator["name"].as_str().unwrap());
    }
    for file in fs::read_dir("configs/networks").unwrap() {
        names.add("--network", file.unwrap().path().file_stem().unwrap().to_str().unwrap());
    }
    names
}

/// `None` if skewbench refuses the words.
fn output(scratch: &Scratch, words: &str) -> Option<String> {
    let finished = run_line(scratch, &format!("skewbench {words}"));
    let written = fs::read_to_string(scratch.path("out.csv")).unwrap_or_default();
    let _ = fs::remove_file(scratch.path("out.csv"));
    (finished.code == Some(0)).then(|| finished.stdout + &written)
}
