//! The manual's commands run, its links lead somewhere, and the source keeps to its architecture.
#![cfg(all(feature = "dp", feature = "fsdp", feature = "dp_pp", feature = "dp_pp_tp", feature = "dp_pp_moe"))]

mod common;

use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Scratch, run};

const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let pages =
        files(Path::new("docs")).into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.chain(["README.md".into()]).collect()
}

/// `None` for a command that needs more than the binaries: a cluster, a profiler, or the user's own files.
fn runnable(scratch: &Scratch, line: &str) -> Option<Command> {
    let line = line.split(" #").next()?;
    if let Some(flags) = line.strip_prefix("skewbench ") {
        return Some(scratch.alone(SKEWBENCH, flags));
    }
    let (ranks, rest) = line.strip_prefix("mpirun -n ")?.split_once(' ')?;
    let (proxy, flags) = rest.split_once(' ').filter(|(proxy, _)| !proxy.contains('/'))?;
    Some(scratch.mpirun(Path::new(SKEWBENCH).with_file_name(proxy).to_str()?, &[(ranks.parse().ok()?, flags)]))
}

#[test]
fn every_command_runs_or_at_least_parses() {
    let mut ran = 0;
    for page in pages() {
        let scratch = Scratch::new();
        for block in
            read(&page).split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""))
        {
            match block.lines().map(|line| runnable(&scratch, line)).collect::<Option<Vec<Command>>>() {
                Some(commands) => {
                    for mut command in commands {
                        let finished = run(&mut command);
                        let is_hung = command.get_args().any(|word| word.to_string_lossy().contains("hang="));
                        assert_eq!(
                            finished.code,
                            Some(is_hung.into()),
                            "{}: {command:?}\n{}",
                            page.display(),
                            finished.stderr
                        );
                        ran += 1;
                    }
                }
                None => drop(run(Command::new("bash").args(["-n", "-c", &block])).succeeded()),
            }
        }
    }
    assert!(ran >= 12, "only {ran} commands were found");
}

#[test]
fn links_lead_somewhere_and_the_readme_lists_every_page() {
    let readme = read(Path::new("README.md"));
    for page in pages() {
        assert!(
            page.ends_with("README.md") || readme.contains(&format!("({})", page.display())),
            "{page:?} is not listed"
        );
        let text = read(&page);
        let prose: String = text.split("```").step_by(2).collect();
        for target in prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(
                target.contains("://") || page.with_file_name(target).exists() || target.is_empty(),
                "{page:?} links to {target}"
            );
        }
    }
}

#[test]
fn every_command_has_examples_and_is_completed() {
    let scratch = Scratch::new();
    let print = |flags: &str| run(&mut scratch.alone(SKEWBENCH, flags)).succeeded().stdout;
    let help = print("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<&str> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    for name in &names {
        let help = print(&format!("{name} --help"));
        assert!(
            help.split_once("Example").is_some_and(|(_, examples)| examples.contains(&format!("skewbench {name}"))),
            "{help}"
        );
    }
    let complete = "COMP_WORDS=(skewbench ''); COMP_CWORD=1; _skewbench skewbench '' skewbench; echo ${COMPREPLY[*]}; complete -p hybrid_3d";
    std::fs::write(scratch.path("try.sh"), print("completions bash") + complete).unwrap();
    let offered = run(&mut scratch.alone("bash", "try.sh")).succeeded().stdout;
    assert!(names.len() >= 10 && names.iter().all(|name| offered.contains(name)), "{offered}");
}

#[test]
fn imports_point_one_way() {
    let downstream = ["run", "backend", "proxy", "cli"];
    for (module, barred) in [
        ("workload", &["trace", "import", "analysis", "report"][..]),
        ("trace", &["import", "analysis", "report"]),
        ("import", &["analysis", "report", "workload"]),
        ("analysis", &["import", "report", "workload"]),
        ("report", &["import"]),
    ] {
        for file in files(&Path::new("src").join(module))
            .into_iter()
            .filter(|path| path.extension().is_some_and(|ending| ending == "rs"))
        {
            let text = read(&file);
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let in_product = barred.iter().filter(|_| !file.to_string_lossy().contains("tests"));
            for (other, text) in
                in_product.map(|other| (other, product)).chain(downstream.iter().map(|other| (other, &*text)))
            {
                assert!(!text.contains(&format!("crate::{other}")), "{file:?} imports {other}");
            }
        }
    }
}
