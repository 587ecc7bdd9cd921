//! The names that scripts rely on. tests/fixtures/interface.txt lists those that have been released, and none may go.
#![cfg(all(feature = "dp", feature = "fsdp", feature = "dp_pp", feature = "dp_pp_tp", feature = "dp_pp_moe"))]

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use common::{PROXIES, Scratch, run, subcommands};
use serde_json::Value;

const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");
const LIST: &str = "tests/fixtures/interface.txt";

/// Each name with where it is used.
#[derive(Default)]
struct Names(BTreeSet<(String, String)>);

impl Names {
    fn add(&mut self, place: &str, name: &str) {
        self.0.insert((place.to_owned(), name.to_owned()));
    }

    fn flags(&mut self, place: &str, help: &str) {
        let options = help.split("\nExamples").next().unwrap().lines().filter(|line| !line.starts_with("       "));
        for line in options.map(str::trim_start).filter(|line| line.starts_with('-')) {
            let flags = line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'));
            flags.for_each(|flag| self.add(place, flag));
        }
    }

    /// Each field goes under the object that holds it, with its type. A null tells no type.
    fn fields(&mut self, place: &str, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.fields(place, item)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    kind(value).inspect(|kind| self.add(place, &format!("{name}:{kind}")));
                    self.fields(&format!("{place}.{name}"), value);
                }
            }
            _ => {}
        }
    }
}

fn kind(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::Bool(_) => Some("bool"),
        Value::Number(number) => Some(if number.is_f64() { "real" } else { "int" }),
        Value::String(_) => Some("text"),
        Value::Array(_) => Some("list"),
        Value::Object(_) => Some("object"),
    }
}

fn of_the_commands(names: &mut Names, scratch: &Scratch) {
    let print = |program: &str, words: &str| run(&mut scratch.alone(program, words)).succeeded().stdout;
    for command in subcommands(&print(SKEWBENCH, "--help")) {
        names.flags(&format!("skewbench {command}"), &print(SKEWBENCH, &format!("{command} --help")));
    }
    for proxy in PROXIES {
        names.flags(proxy, &print(Path::new(SKEWBENCH).with_file_name(proxy).to_str().unwrap(), "--help"));
    }
}

fn of_the_documents(names: &mut Names, scratch: &Scratch) {
    std::os::unix::fs::symlink(fs::canonicalize("tests/fixtures").unwrap(), scratch.path("old")).unwrap();
    let faults = "--inject rank=5,slow=1.5 --inject host=2,bandwidth=0.3";
    let job = format!("hybrid_3d --ranks 16 --model gpt2-medium --tp 2 --pp 4 --ranks-per-node 2 {faults}");
    run(&mut scratch.alone(SKEWBENCH, &format!("simulate {job} --out run"))).succeeded();
    let mut summary = scratch.summary("run");
    // Its keys are the flags, which are listed with their commands.
    summary["flags"].as_object_mut().unwrap().clear();
    names.fields("summary", &summary);
    for words in [
        "analyze run",
        "analyze old/v1",
        "analyze old/v1-hang",
        "windows run --reconfig-ms 1",
        "energy old/v1-energy",
        "info run",
        "compare run run --fail-above 5",
        "plan hybrid_3d --ranks 8",
        "models",
    ] {
        names.fields(words.split(' ').next().unwrap(), &scratch.json(words));
    }
    for table in ["", "--table windows", "--table node_windows"] {
        run(&mut scratch.alone(SKEWBENCH, &format!("export run --format csv -o tables/ {table}"))).succeeded();
    }
    for file in fs::read_dir(scratch.path("tables")).unwrap().map(|entry| entry.unwrap()) {
        let (table, text) = (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
        text.lines().next().unwrap().split(',').for_each(|column| names.add(&table, column));
    }
    for model in scratch.json("models")["models"].as_array().unwrap() {
        names.add("--model", model["name"].as_str().unwrap());
    }
}

fn of_the_project(names: &mut Names) {
    let manifest: toml::Table = fs::read_to_string("Cargo.toml").unwrap().parse().unwrap();
    let features = manifest["features"].as_table().unwrap().keys();
    features.filter(|feature| !feature.starts_with('_')).for_each(|feature| names.add("features", feature));
    // A unit test holds that page against the code.
    let warnings = fs::read_to_string("docs/warnings.md").unwrap();
    let kinds = warnings.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    kinds.for_each(|kind| names.add("warnings", kind));
}

/// A line for each place.
fn lines<'a>(names: impl Iterator<Item = &'a (String, String)>) -> String {
    let names = Vec::from_iter(names);
    let line = |names: &[&(String, String)]| {
        format!("{} = {}\n", names[0].0, Vec::from_iter(names.iter().map(|(_, name)| name.as_str())).join(" "))
    };
    names.chunk_by(|a, b| a.0 == b.0).map(line).collect()
}

#[test]
fn released_names_stay_and_new_ones_are_listed() {
    let (mut names, mut listed, scratch) = (Names::default(), Names::default(), Scratch::new());
    of_the_commands(&mut names, &scratch);
    of_the_documents(&mut names, &scratch);
    of_the_project(&mut names);
    for (place, line) in fs::read_to_string(LIST).unwrap().lines().filter_map(|line| line.split_once(" = ")) {
        line.split(' ').for_each(|name| listed.add(place, name));
    }
    let (gone, new) = (lines(listed.0.difference(&names.0)), lines(names.0.difference(&listed.0)));
    assert!(gone.is_empty(), "scripts may rely on these, so bring them back:\n{gone}");
    assert!(new.is_empty(), "if these are to stay for good, add them to {LIST}:\n{new}");
}
