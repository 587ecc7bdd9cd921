pub mod cluster;
pub mod gloo;
pub mod job;
pub mod kineto;
pub mod marked;
pub mod nsys;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub const US: i64 = 1_000;
pub const MS: i64 = 1_000_000;

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Asserts one line of error that holds all of `words`, and no result.
    #[track_caller]
    pub fn refuses(self, words: &[&str]) {
        assert_eq!(
            (self.status, self.stdout.as_str(), self.stderr.lines().count()),
            (Some(1), "", 1),
            "{}",
            self.stderr
        );
        for word in words {
            assert!(self.stderr.contains(word), "no `{word}` in: {}", self.stderr);
        }
    }
}

pub fn skewbench() -> Command {
    Command::new(env!("CARGO_BIN_EXE_skewbench"))
}

pub fn analyze(path: impl AsRef<OsStr>, flags: &[&str]) -> Outcome {
    Outcome::of(skewbench().arg("analyze").arg(path).args(flags))
}

#[track_caller]
pub fn analysis(path: impl AsRef<OsStr>, flags: &[&str]) -> Value {
    serde_json::from_str(&analyze(path, &[flags, &["--json"]].concat()).text()).unwrap()
}

/// Every name and content under `folder`.
pub fn contents(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let entry = |path: &Path| match path.is_dir() {
        true => [vec![(path.display().to_string(), Vec::new())], contents(path)].concat(),
        false => vec![(path.display().to_string(), std::fs::read(path).unwrap())],
    };
    let mut all = Vec::from_iter(folder.read_dir().unwrap().flat_map(|found| entry(&found.unwrap().path())));
    all.sort();
    all
}

/// One field of every element of a JSON list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}

pub fn warns(analysis: &Value, kind: &str) -> bool {
    analysis["warnings"].as_array().unwrap().iter().any(|warning| warning["kind"] == kind)
}

#[track_caller]
pub fn assert_near(found: &Value, expected: f64, share: f64) {
    let found = found.as_f64().unwrap();
    assert!((found - expected).abs() <= share * expected.abs(), "{found} is not within {share} of {expected}");
}

/// Analyzes `folder` with `file` cut short or changed, `times` times. Each must end in an answer or a one-line error.
pub fn survives_damage(folder: &Path, file: &Path, times: usize) {
    let (whole, mut random) = (std::fs::read(file).unwrap(), fastrand::Rng::with_seed(7));
    for time in 0..times {
        let mut bytes = whole.clone();
        if time % 4 == 0 {
            bytes.truncate(random.usize(..whole.len()));
        } else {
            (0..time % 4)
                .for_each(|_| bytes[random.usize(..whole.len())] = [0, 255, b'9', random.u8(..)][random.usize(..4)]);
        }
        std::fs::write(file, bytes).unwrap();
        let Outcome { status, stderr, .. } = analyze(folder, &[]);
        assert!(
            status == Some(0) || (status, stderr.lines().count()) == (Some(1), 1),
            "{file:?}, {time}: {status:?} {stderr}"
        );
    }
    std::fs::write(file, whole).unwrap();
}

/// A file of the reference material beside the checkout. A test that asks for one is `#[ignore = "needs ../shared"]`.
#[track_caller]
pub fn reference(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path);
    assert!(path.exists(), "there is no {}", path.display());
    path
}
