//! `plan replay` and `simulate replay`.

mod profiles;
mod runs;
mod saved;

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, skewbench};

/// A folder to run in. It has the networks `slow.toml` and `fast.toml`, of a rank a host, at 0.1 and 10 GB/s.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(TempDir::new().unwrap());
        for (name, gb_s) in [("slow", 0.1), ("fast", 10.0)] {
            let link = format!("latency_us = 0\nbandwidth_gb_s = {gb_s}\n");
            bench.write(
                &format!("{name}.toml"),
                format!("ranks_per_node = 1\n[within_host]\n{link}[between_hosts]\n{link}"),
            );
        }
        bench
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn run(&self, words: &str) -> Outcome {
        Outcome::of(skewbench().args(words.split_whitespace()).current_dir(&self.0))
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json")).text()).unwrap()
    }

    /// The summary of `simulate WORDS`, whose run is kept as `out`.
    #[track_caller]
    fn simulate(&self, words: &str, out: &str) -> Value {
        _ = fs::remove_dir_all(self.0.path().join(out));
        self.run(&format!("simulate {words} --out {out}")).text();
        serde_json::from_str(&self.read(&format!("{out}/summary.json"))).unwrap()
    }

    /// An iteration of `simulate replay WORDS`, in ms.
    #[track_caller]
    fn replay_ms(&self, words: &str) -> Value {
        let summary = self.simulate(&format!("replay {words} -r 1 --no-trace"), "replayed");
        (summary["iteration_ns"][0].as_f64().unwrap() / 1e6).into()
    }

    #[track_caller]
    fn refuses(&self, words: &str, status: i32, reason: &str) {
        let Outcome { status: found, stderr, .. } = self.run(words);
        assert!(found == Some(status) && stderr.contains(reason), "{words}: {found:?} {stderr}");
    }
}

/// Each of a plan's operations as `op group ranks bytes`.
fn traffic(plan: &Value) -> Vec<String> {
    let ops = plan["ops"].as_array().unwrap().iter().filter(|op| op["op"] != "compute");
    ops.map(|op| format!("{} {} {} {}", op["op"], op["group"], op["ranks"], op["bytes"]).replace('"', "")).collect()
}
