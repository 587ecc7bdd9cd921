//! The exit status of each command, in each way that it can end.

use serde_json::Value;

use crate::common::{Finished, PROXIES, Scratch, eventually, start, subcommands};
use crate::{Names, binary, run_line};

/// Each command of skewbench, with words on which it succeeds and words on which it fails.
const COMMANDS: [(&str, &str, Option<&str>); 13] = [
    ("analyze", "old/v1", Some("absent")),
    ("compare", "old/v1 old/v1", Some("old/v1 absent")),
    ("completions", "bash", None),
    ("energy", "old/v1-energy", Some("old/v1")),
    ("export", "old/v1 --format csv -o events.csv", Some("absent --format csv -o events.csv")),
    ("info", "old/v1", Some("absent")),
    ("layouts", "--model gpt --ranks 2", Some("--model absent --ranks 2")),
    ("models", "", Some("--model absent")),
    ("plan", "dp --ranks 2", Some("dp --ranks 2 --model absent")),
    ("record", "-- true", Some("-- ./absent")),
    ("report", "old/v1 -o page.html", Some("absent -o page.html")),
    ("simulate", "dp --ranks 2", Some("dp --ranks 2 --out run")),
    ("windows", "old/v1-nodes --ranks-per-node 1", Some("absent")),
];
const QUICK_RUN: &str = "--model experts.toml --forward-ms 1 -w 0";

pub fn add_names(names: &mut Names, scratch: &Scratch) {
    for command in subcommands(&run_line(scratch, "skewbench --help").stdout) {
        assert!(COMMANDS.iter().any(|(known, ..)| *known == command), "give {command} a row in COMMANDS");
    }
    let commands = COMMANDS.map(|(command, done, failed)| (format!("skewbench {command}"), done, failed));
    let proxies = PROXIES.map(|proxy| (proxy.to_owned(), QUICK_RUN, Some("--model absent")));
    for (command, done, failed) in commands.into_iter().chain(proxies) {
        for (case, words) in [("done", Some(done)), ("failed", failed), ("wrong_usage", Some("--no-such-flag"))] {
            if let Some(words) = words {
                add(names, &command, case, &run_line(scratch, &format!("{command} {words}")));
            }
        }
    }
    add_verdicts_and_gates(names, scratch);
    let hung = run_line(scratch, &format!("dp {QUICK_RUN} --timeout 0.1 --inject rank=0,hang=1"));
    assert!(hung.stderr.contains("the job hung"), "{hung:#?}");
    add(names, "dp", "hung", &hung);
    for (case, length) in [("signalled", "-m 1000"), ("signalled_loop", "--loop")] {
        add(names, "dp", case, &signalled(scratch, length, case));
    }
}

fn add(names: &mut Names, command: &str, case: &str, finished: &Finished) {
    let status = finished.code.map_or("killed".to_owned(), |code| code.to_string());
    names.add(&format!("exit status of {command}"), &format!("{case}:{status}"));
}

/// These cases are named by what the JSON says, so those words are held too.
fn add_verdicts_and_gates(names: &mut Names, scratch: &Scratch) {
    for (out, fault) in [
        ("healthy", ""),
        ("slow", "--inject rank=1,slow=2"),
        ("slow-host", "--inject host=1,bandwidth=0.05"),
        ("noisy", "--inject rank=1,delay=2s,every=4"),
    ] {
        let job = "hybrid_2d --ranks 8 --pp 4 --ranks-per-node 2 --microbatches 2 -r 8";
        run_line(scratch, &format!("skewbench simulate {job} {fault} --out {out}")).succeeded();
    }
    // That job's last stage has the output layer, and this one is even.
    run_line(scratch, "skewbench simulate dp --ranks 4 --out even").succeeded();
    let mut add_outcome = |command: &str, words: &str, pointer: &str| {
        let finished = run_line(scratch, &format!("{command} {words} --json"));
        let document: Value = finished.stdout.parse().unwrap_or_else(|_| panic!("{finished:#?}"));
        add(names, command, document.pointer(pointer).and_then(Value::as_str).unwrap_or("none"), &finished);
    };
    for run in ["even", "healthy", "slow", "slow-host", "old/v1-hang", "healthy/rank-0.trace"] {
        add_outcome("skewbench analyze", run, "/verdict");
    }
    for run in ["healthy", "slow", "noisy/summary.json"] {
        add_outcome("skewbench compare", &format!("healthy {run} --fail-above 5"), "/gate/outcome");
    }
}

/// A run that gets SIGTERM once it has saved an iteration.
fn signalled(scratch: &Scratch, length: &str, out: &str) -> Finished {
    let running = start(&mut scratch.alone(&binary("dp"), &format!("{QUICK_RUN} {length} --out {out}")));
    let info = || run_line(scratch, &format!("skewbench info {out} --json")).stdout.parse::<Value>();
    assert!(eventually(|| info().is_ok_and(|info| info["operations"].as_u64() > Some(0))), "{:?}", running.finish());
    running.terminate();
    running.finish()
}
