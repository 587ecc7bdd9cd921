//! The names that scripts rely on. tests/fixtures/interface.txt lists those that have been released, and none may go.
//! Its lines of the Python package are held against that by python/tests/test_interface.py.
#![cfg(all(feature = "dp", feature = "fsdp", feature = "dp_pp", feature = "dp_pp_tp", feature = "dp_pp_moe"))]
#![cfg(all(feature = "netcheck", feature = "replay", feature = "record"))]

#[path = "build/checkout.rs"]
#[allow(dead_code, reason = "tests/build uses the rest")]
mod checkout;
mod common;
mod interface {
    pub mod documents;
    pub mod flags;
    pub mod make;
    pub mod project;
    pub mod statuses;
}

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use common::{Finished, Scratch, run};
use interface::{documents, flags, make, project, statuses};

const LIST: &str = "tests/fixtures/interface.txt";

/// Each name with where it is used.
#[derive(Default)]
struct Names(BTreeSet<(String, String)>);

impl Names {
    fn listed() -> Self {
        let (mut listed, text) = (Self::default(), fs::read_to_string(LIST).unwrap());
        for line in text.lines().filter(|line| !line.starts_with('#') && !line.starts_with("python ")) {
            let (place, names) = line.split_once(" = ").unwrap_or_else(|| panic!("no ` = ` in the line `{line}`"));
            names.split(' ').for_each(|name| listed.add(place, name));
        }
        listed
    }

    fn add(&mut self, place: &str, name: &str) {
        self.0.insert((place.to_owned(), name.to_owned()));
    }

    fn of(&self, place: &str) -> Vec<&str> {
        self.0.iter().filter(|(own, _)| own == place).map(|(_, name)| name.as_str()).collect()
    }

    /// The names that `other` lacks, in a line for each place.
    fn besides(&self, other: &Self) -> String {
        let line = |names: &[&(String, String)]| {
            format!("{} = {}\n", names[0].0, Vec::from_iter(names.iter().map(|(_, name)| name.as_str())).join(" "))
        };
        Vec::from_iter(self.0.difference(&other.0)).chunk_by(|a, b| a.0 == b.0).map(line).collect()
    }
}

fn binary(name: &str) -> String {
    Path::new(env!("CARGO_BIN_EXE_skewbench")).with_file_name(name).to_str().unwrap().to_owned()
}

/// Runs a line that begins with `skewbench` or a proxy. A proxy is then the job's only rank.
fn run_line(scratch: &Scratch, line: &str) -> Finished {
    let (program, words) = line.split_once(' ').unwrap();
    run(&mut scratch.alone(&binary(program), words))
}

/// It has the fixtures in `old`, and in `run` a simulated job with a slow rank and a slow host.
fn scratch_with_runs() -> Scratch {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(fs::canonicalize("tests/fixtures").unwrap(), scratch.path("old")).unwrap();
    let faults = "--inject rank=5,slow=1.5 --inject host=2,bandwidth=0.3";
    let job = format!("hybrid_3d --ranks 16 --model gpt2-medium --tp 2 --pp 4 --ranks-per-node 2 {faults}");
    run_line(&scratch, &format!("skewbench simulate {job} --out run")).succeeded();
    scratch
}

#[test]
fn released_names_stay_and_new_ones_are_listed() {
    let (mut names, mut others, listed) = (Names::default(), Names::default(), Names::listed());
    std::thread::scope(|threads| {
        threads.spawn(|| flags::add_names(&mut others, &listed, &scratch_with_runs()));
        let scratch = scratch_with_runs();
        documents::add_names(&mut names, &scratch);
        statuses::add_names(&mut names, &scratch);
        project::add_names(&mut names, &listed, &scratch);
        make::add_names(&mut names, &listed);
    });
    names.0.extend(others.0);
    let (gone, new) = (listed.besides(&names), names.besides(&listed));
    assert!(gone.is_empty(), "scripts may rely on these, so bring them back:\n{gone}");
    assert!(new.is_empty(), "if these are to stay for good, add them to {LIST}:\n{new}");
}
