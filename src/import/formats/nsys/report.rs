//! A `.nsys-rep` or `.qdrep`, which only nsys itself can read.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::cleanup::Temporary;
use crate::text::quoted;

pub const MAGIC: &[u8] = b"NVIDIA Tegra Profiler Report ";
const ARGUMENTS: [&str; 5] = ["export", "--type", "sqlite", "--include-json", "true"];

/// An export, and the private folder with which it goes. `None` if `path` is an export already.
pub fn export_if_needed(path: &Path) -> Result<Option<(PathBuf, Temporary)>> {
    let mut head = Vec::new();
    File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut head)?;
    if head != MAGIC {
        return Ok(None);
    }
    let command = format!("nsys {} {}", ARGUMENTS.join(" "), quoted(&path.to_string_lossy()));
    let folder = Temporary::folder().context("cannot make a temporary folder for its export; set TMPDIR")?;
    let export = folder.path().join("export.sqlite");
    let mut nsys = Command::new("nsys");
    nsys.args(ARGUMENTS).arg("--output").arg(&export).arg(std::path::absolute(path)?).stdin(Stdio::null());
    let output = match nsys.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("it is an nsys report, and nsys is not on PATH to export it. Run `{command}`, and give the .sqlite")
        }
        output => output.context("cannot start nsys")?,
    };
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && export.exists(),
        "nsys could not export it ({}). Run `{command}` with the nsys that made it, and give the .sqlite",
        said.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it gave no reason").trim()
    );
    Ok(Some((export, folder)))
}
