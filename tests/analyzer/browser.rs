//! Writes the pages that tests/browser/page.test.js opens, and runs that in each browser.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::hangs::stuck;
use crate::html::{job, simulated};
use crate::support::job::{ALL_REDUCE, COMPUTE, Kernel, lockstep};
use crate::support::kineto::{self, START, Traces};
use crate::support::marked::{NO_FAULT, layered, pipeline, traces};
use crate::support::{MS, Outcome, analyze, skewbench};

const HOSTILE: &str = "</script><!--<script><img src=x onerror=alert(1)>&amp;\u{202e}</head>";
const HOSTILE_FILE: &str = "<img src=x onerror=alert(2)>'$(touch ran)";
/// A double cannot hold it, nor can one hold it in microseconds.
const EPOCH: i64 = 1_712_345_678_901_234_567;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A folder of pages, with the inputs that the tests run a page's command on.
struct Pages(TempDir);

impl Pages {
    fn write(&self, name: &str, input: impl AsRef<Path>, flags: &[&str]) {
        let mut command = skewbench();
        command.current_dir(&self.0).arg("report").arg(input.as_ref()).args(["-o", &format!("{name}.html")]);
        Outcome::of(command.args(flags)).text();
    }

    fn keep(&self, name: &str, input: TempDir) -> PathBuf {
        fs::rename(input.keep(), self.0.path().join(name)).unwrap();
        self.0.path().join(name)
    }

    /// Of one job, on a clock that counts from the epoch. Gives what is true of its worst collective.
    fn of_a_straggler(&self) -> Value {
        let mut job = job();
        let worst = (0..40).max_by_key(|&step| job.collectives[step].1).unwrap();
        let starts = Vec::from_iter(job.ranks.iter().map(|kernels| kernels[2 * worst + 1].start));
        let mut csv = String::from("Start (ns),Duration (ns),Device,Strm,Name\n");
        for (device, kernels) in job.ranks.iter().enumerate() {
            for Kernel { name, stream, start, end } in kernels {
                csv += &format!("{},{},GPU ({device}),{stream},{name}\n", EPOCH + start, end - start);
            }
        }
        fs::write(self.0.path().join("epoch.csv"), csv).unwrap();
        self.write("csv", "epoch.csv", &[]);

        for kernel in job.ranks.iter_mut().flatten() {
            (kernel.start, kernel.end) = (kernel.start + EPOCH - START, kernel.end + EPOCH - START);
        }
        let traces = Traces::new(&job).with_host_names().save_edited(|_, text| {
            let text: String = text.lines().filter(|line| !line.starts_with("\"baseTime")).collect();
            ["node0", "python3", COMPUTE].iter().fold(text, |text, name| text.replace(name, HOSTILE))
        });
        let folder = self.keep(HOSTILE_FILE, traces);
        let earlier = Traces::new(&lockstep(4, 40, 2, |_, _| 5 * MS)).save();
        self.write("hostile", HOSTILE_FILE, &["--baseline", earlier.path().to_str().unwrap()]);
        self.write("sparse", HOSTILE_FILE, &["--detail=0"]);
        self.write("alone", kineto::file(&folder, 0), &[]);
        json!({"index": worst, "skew": job.collectives[worst].1, "first": starts.iter().min(), "last": starts[2]})
    }

    fn of_unnamed_namespaces(&self) {
        let mut job = job();
        for (place, kernel) in job.ranks.iter_mut().flatten().filter(|kernel| kernel.name == COMPUTE).enumerate() {
            kernel.name = format!("void at::(anonymous namespace)::kernel{}<float>(int)", place % 2);
        }
        self.write("namespaces", Traces::new(&job).save(), &[]);
    }

    /// Of a profile and of a proxy. Gives the text report of each.
    fn of_hangs(&self) -> Value {
        let mut job = pipeline(2, 6, 1, NO_FAULT);
        stuck(&mut job, &[0], "SendRecv", 9_000 * MS);
        stuck(&mut job, &[1, 3], ALL_REDUCE, 9_000 * MS);
        let (profile, proxy) = (traces(&job).save(), in_checkout("tests/fixtures/v1-hang"));
        let texts = [("hung", profile.path()), ("hung-proxy", &proxy)].map(|(name, input)| {
            self.write(name, input, &[]);
            (name, analyze(input, &[]).text())
        });
        Value::from_iter(texts)
    }

    /// The second of four hosts sends at a quarter of the others' speed, on the second of two rails.
    fn of_a_network(&self) {
        let mut summary: Value =
            serde_json::from_slice(&fs::read(in_checkout("tests/fixtures/v1/summary.json")).unwrap()).unwrap();
        let hosts = ["node0", HOSTILE, "node2", "node3"];
        let ways = (0..32).map(|way| (way / 8, way / 2 % 4, way % 2)).filter(|(from, to, _)| from != to);
        let pairs = Vec::from_iter(ways.map(|(from, to, rail)| {
            let gb_s = if (from, rail) == (1, 1) { 3.0 } else { 12.0 };
            json!({"from": hosts[from], "to": hosts[to], "rail": rail, "gb_s": gb_s, "latency_ns": 2500, "alone": false})
        }));
        let sweep = [(1 << 10, 0.1), (1 << 20, 6.0)].map(|(bytes, gb_s)| {
            json!({"op": "all_reduce", "bytes": bytes, "ns": 9, "algbw_gb_s": gb_s, "busbw_gb_s": 1.5 * gb_s, "wrong": 0})
        });
        let network = json!({
            "mode": "netcheck", "hosts": hosts, "verdict": "faulty", "drain": HOSTILE, "usual_gb_s": 12.0,
            "faults": [{"kind": "host_send", "hosts": [HOSTILE], "rails": [1], "gb_s": 3.0, "expected_gb_s": 12.0}],
            "pairs": pairs, "load_gb_s": [], "uplinks": [], "sweep": sweep,
        });
        summary.as_object_mut().unwrap().extend(network.as_object().unwrap().clone());
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("summary.json"), summary.to_string()).unwrap();
        self.write("network", folder, &[]);
    }

    fn all() -> Self {
        let pages = Self(TempDir::new().unwrap());
        pages.of_unnamed_namespaces();
        pages.of_a_network();
        pages.write("large", simulated("4"), &["--detail", "5000"]);
        let energy = in_checkout("tests/fixtures/v1-energy");
        pages.write("energy", &energy, &[]);
        let stall = layered(4, 12, 1, &|_, step| (if step == 7 { 3.0 } else { 1.0 }, 0));
        pages.write("stall", traces(&stall).save(), &[]);
        let expected = json!({
            "hostile": HOSTILE.replace('\u{202e}', "\\u{202e}"),
            "file": HOSTILE_FILE,
            "epoch": EPOCH.to_string(),
            "worst": pages.of_a_straggler(),
            "hangs": pages.of_hangs(),
            "energy": Outcome::of(skewbench().arg("energy").arg(energy).arg("--json")).text(),
            "binary": skewbench().get_program().to_str(),
        });
        fs::write(pages.0.path().join("expected.json"), expected.to_string()).unwrap();
        pages
    }
}

/// `programs` are the names that the browser may have.
fn works_in(browser: &str, programs: &[&str]) {
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    let mut paths = programs.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    let program = paths.find(|path| path.is_file()).unwrap_or_else(|| panic!("none of {programs:?} is on PATH"));
    let (pages, mut node) = (Pages::all(), Command::new("node"));
    let ran =
        Outcome::of(node.arg(in_checkout("tests/browser/page.test.js")).arg(browser).arg(program).arg(pages.0.path()));
    assert_eq!(ran.status, Some(0), "{}{}", ran.stdout, ran.stderr);
}

#[test]
#[ignore = "needs Chromium, Node.js and scripts/fetch-page-tools.sh"]
fn the_page_works_in_chromium() {
    works_in("chrome", &["chromium", "chromium-browser", "google-chrome"]);
}

#[test]
#[ignore = "needs Firefox, Node.js and scripts/fetch-page-tools.sh"]
fn the_page_works_in_firefox() {
    works_in("firefox", &["firefox-esr", "firefox"]);
}
