//! The manual's commands run, its links lead somewhere, and the help and the completions serve.
#![cfg(all(feature = "dp", feature = "fsdp", feature = "dp_pp", feature = "dp_pp_tp", feature = "dp_pp_moe"))]
#![cfg(all(feature = "netcheck", feature = "replay"))]

mod common;

use std::path::{Path, PathBuf};
use std::process::Command;

use common::{PROXIES, Scratch, run, subcommands};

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

/// Runs one block's commands, and returns what they printed.
fn run_block(page: &Path, commands: Vec<Command>) -> String {
    let mut printed = String::new();
    for mut command in commands {
        let finished = run(&mut command);
        let is_hung = command.get_args().any(|word| word.to_string_lossy().contains("hang="));
        assert_eq!(finished.code, Some(is_hung.into()), "{page:?}: {command:?}\n{}", finished.stderr);
        printed += &finished.stdout;
    }
    printed
}

/// The lines of a `text` block at the start of `rest`, without the `...` that stand for more.
fn sample_output(rest: &str) -> Vec<&str> {
    let block = rest.strip_prefix("\n\n```text\n").unwrap_or_default();
    block.lines().take_while(|line| *line != "```").filter(|line| *line != "...").collect()
}

#[test]
fn every_command_runs_and_prints_what_is_shown_or_at_least_parses() {
    let (mut ran, mut shown) = (0, 0);
    for page in pages() {
        let (scratch, text) = (Scratch::new(), read(&page));
        for (block, rest) in text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap()) {
            let block = block.replace("\\\n", "");
            let Some(commands) = block.lines().map(|line| runnable(&scratch, line)).collect::<Option<Vec<_>>>() else {
                run(Command::new("bash").args(["-n", "-c", &block])).succeeded();
                continue;
            };
            ran += commands.len();
            let printed = run_block(&page, commands);
            for line in sample_output(rest) {
                assert!(printed.lines().any(|one| one == line), "{page:?} shows\n{line}\nand gets\n{printed}");
                shown += 1;
            }
        }
    }
    assert!(ran >= 23 && shown >= 14, "only {ran} commands and {shown} lines of their output were found");
}

fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// What a link can name after `#`, as GitHub spells it.
fn anchors(page: &Path) -> Vec<String> {
    let text = prose(page).to_lowercase();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter);
    headings.map(|heading| heading.replace(' ', "-").replace(is_dropped, "")).collect()
}

#[test]
fn links_lead_somewhere_and_the_readme_lists_every_page() {
    let readme = read(Path::new("README.md"));
    for page in pages() {
        assert!(
            page.ends_with("README.md") || readme.contains(&format!("({})", page.display())),
            "{page:?} is not listed"
        );
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|one| one == anchor));
            assert!(is_there, "{page:?} links to {link}");
        }
    }
}

/// One of our programs, by name, with its words.
fn ours(scratch: &Scratch, line: &str) -> Command {
    let (program, words) = line.split_once(' ').unwrap();
    scratch.alone(Path::new(SKEWBENCH).with_file_name(program).to_str().unwrap(), words)
}

fn help(command: &str, columns: u32) -> String {
    run(ours(&Scratch::new(), &format!("{command} --help")).env("COLUMNS", columns.to_string())).succeeded().stdout
}

#[test]
fn every_command_has_examples_that_are_not_wrapped_at_80_columns() {
    let subcommands = subcommands(&help("skewbench", 1000)).into_iter().map(|name| format!("skewbench {name}"));
    for command in subcommands.chain(PROXIES.into_iter().chain(["netcheck", "replay", "skewbench"]).map(str::to_owned))
    {
        let [narrow, wide] = [80, 1000].map(|columns| help(&command, columns));
        assert!(narrow.lines().all(|line| line.chars().count() <= 80), "{narrow}");
        let [narrow, wide] = [&narrow, &wide].map(|help| help.split_once("Examples:\n").expect(help).1);
        assert_eq!(narrow, wide);
        assert!(wide.contains(&command), "{wide}");
        for line in wide.replace("\\\n", "").lines().map(str::trim) {
            assert!(
                ["# ", "skewbench ", "mpirun ", "source ", "mkdir "].iter().any(|start| line.starts_with(start)),
                "{line}"
            );
        }
    }
}

#[test]
fn help_lists_what_a_command_takes_and_no_more() {
    let [top, simulate, plan] =
        ["skewbench", "skewbench simulate", "skewbench plan"].map(|command| help(command, 1000));
    assert!(PROXIES.iter().all(|proxy| top.contains(proxy)), "{top}");
    for (text, has, lacks) in [
        (
            &simulate,
            [
                "rank=3|all|rotate,delay=2ms[,every=4], rank=3,work=1.5, stage=1,work=1.5 or host=2,bandwidth=0.5",
                "-o, --out",
            ],
            ["hang=", "--verify"],
        ),
        (&plan, ["--rank ", "--tp"], ["--out", "--runs"]),
        (&help("dp", 1000), ["hang=", "-o, --out"], ["host=", "--tp"]),
    ] {
        assert!(has.iter().all(|part| text.contains(part)) && !lacks.iter().any(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn a_likely_mistake_gets_the_right_tip() {
    for (line, tip) in [
        ("skewbench dp --model gpt", "dp is a program of its own: `mpirun -n 8 dp`"),
        ("skewbench plan hybrid_3d --ranks 8 --dp 2", "what the other degrees leave"),
        ("hybrid_3d --dp=2", "what the other degrees leave"),
        ("skewbench analyse", "'analyze'"),
    ] {
        let refusal = run(&mut ours(&Scratch::new(), line));
        let tips = Vec::from_iter(refusal.stderr.lines().filter(|line| line.contains("tip:")));
        assert!(refusal.code == Some(2) && matches!(tips[..], [only] if only.contains(tip)), "{refusal:?}");
    }
}

/// Each shell, and a script that loads `completions` and prints what Tab offers after its argument, one on a line.
const TABS: [(&str, &str); 3] = [
    (
        "bash",
        r#"source ./completions; read -ra COMP_WORDS <<<"$1"; [[ $1 != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) && spec=$(complete -p "$COMP_WORDS") && spec=${spec##*-F }
        [[ $(compopt "$COMP_WORDS") == *'-o filenames'* ]] && "${spec%% *}" "$COMP_WORDS" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        if ((${#COMPREPLY[@]})); then printf '%s\n' "${COMPREPLY[@]}"; else compgen -f -- "${COMP_WORDS[-1]}" || true; fi"#,
    ),
    ("fish", r#"source ./completions; complete --do-complete "$argv[1]" | string replace -r '\t.*' ''; true"#),
    (
        // Only a terminal completes. Ctrl-T puts all offers on the line, and then keeps them.
        "zsh",
        r#"zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'autoload compinit; compinit -uD; source ./completions; zle -C all complete-word _generic'
        zpty -w shell 'zstyle ":completion:all:*" completer _all_matches _complete; zstyle ":completion:all:*" insert true'
        zpty -w shell 'keep() { zle all -w; print -l -- ${(Q)${(z)BUFFER}} >offers; exit }; zle -N keep; bindkey "^T" keep'
        zpty -w shell 'PS1=rea${:-dy}'; zpty -r shell seen '*ready*'; zpty -wn shell "$1"$'\C-T'
        zpty -r shell >/dev/null; tail -n +$((${#${1//[^ ]}} + 1)) offers"#,
    ),
];

fn completes_commands_flags_names_and_files(shell: &str) {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("my net.toml"), "").unwrap();
    let commands = subcommands(&help("skewbench", 1000));
    let (_, tab) = TABS.into_iter().find(|(name, _)| *name == shell).unwrap();
    let script = run(&mut ours(&scratch, &format!("skewbench completions {shell}"))).succeeded().stdout;
    std::fs::write(scratch.path("completions"), script).unwrap();
    std::fs::write(scratch.path("tab"), tab).unwrap();
    for (line, has, lacks) in [
        ("skewbench ", &Vec::from_iter(commands.iter().map(String::as_str))[..], "tab"),
        ("skewbench simulate ", &PROXIES, "tab"),
        ("skewbench simulate dp --network ", &["h100-ndr", "ideal"], "gpt2"),
        ("skewbench simulate dp --network my", &["my net.toml"], "my"),
        ("skewbench report -o my", &["my net.toml"], "my"),
        ("skewbench plan dp --r", &["--rank", "--ranks"], "--runs"),
        ("skewbench analyze run --j", &["--json"], "--j"),
        ("dp --t", &["--timeout"], "--tp"),
        ("dp_loop --model llama3-", &["llama3-8b", "llama3-70b"], "gpt2"),
        ("hybrid_3d --accelerator mi", &["mi250x", "mi300x"], "h100"),
    ] {
        let offers = run(scratch.alone(shell, "tab").arg(line).env("HOME", scratch.path(""))).succeeded().stdout;
        let is_offered = |word: &str| offers.lines().any(|offer| offer.trim_end_matches('=') == word);
        assert!(has.iter().all(|word| is_offered(word)) && !is_offered(lacks), "{shell}: {line}\n{offers}");
    }
}

#[test]
fn bash_completes() {
    completes_commands_flags_names_and_files("bash");
}

#[test]
#[ignore = "needs fish"]
fn fish_completes() {
    completes_commands_flags_names_and_files("fish");
}

#[test]
#[ignore = "needs zsh"]
fn zsh_completes() {
    completes_commands_flags_names_and_files("zsh");
}
