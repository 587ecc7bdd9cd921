//! A plan on disk.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::plan::Plan;
use crate::text::{decode, first_json_key, read_text};
use crate::whole;

/// Its first key lies within so many bytes.
const START_BYTES: u64 = 256;
const VERSION_KEY: &str = "skewbench_plan";
/// One of these comes first once a tool has sorted the keys.
const OTHER_KEYS: [&str; 4] = ["groups", "profile", "programs", "ranks"];

impl Plan {
    pub fn is_at(path: &Path) -> bool {
        let start = File::open(path).and_then(|file| io::read_to_string(decode(file.take(START_BYTES))));
        let start = start.unwrap_or_default();
        let has_version = || read_text(path).is_ok_and(|text| text.contains(&format!("\"{VERSION_KEY}\"")));
        first_json_key(&start).is_some_and(|key| key == VERSION_KEY || (OTHER_KEYS.contains(&key) && has_version()))
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct PlanVersion {
            skewbench_plan: u32,
        }
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        let damaged = || format!("{} is not a whole plan; save it again with `skewbench plan --save`", path.display());
        let PlanVersion { skewbench_plan: version } = serde_json::from_str(&text).with_context(damaged)?;
        ensure!(
            version <= Self::VERSION,
            "{} is a plan of version {version}, and this skewbench reads version {}; upgrade skewbench",
            path.display(),
            Self::VERSION
        );
        let plan: Self = serde_json::from_str(&text).with_context(damaged)?;
        plan.check().with_context(damaged).map(|()| plan)
    }

    /// Only an earlier plan is replaced, and only by a whole one.
    pub fn save(&self, path: &Path) -> Result<()> {
        let is_free =
            whole::is_stream(path) || path.metadata().map_or(true, |found| found.is_file() && found.len() == 0);
        ensure!(is_free || Self::is_at(path), "{} exists and is no plan; give --save another name", path.display());
        let written = whole::write_file(path, |out| {
            serde_json::to_writer(&mut *out, self)?;
            Ok(writeln!(out)?)
        });
        written.with_context(|| format!("cannot write {} (give --save another name)", path.display()))
    }
}
