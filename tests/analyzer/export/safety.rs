//! What an export refuses, and what it leaves behind when it fails.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{export, pipeline};
use crate::support::{Outcome, contents};

#[test]
fn no_input_is_overwritten() {
    let (folder, run) = pipeline(1);
    let trace = contents(&run).remove(0).0;
    std::os::unix::fs::symlink(&trace, folder.path().join("link.json")).unwrap();
    fs::hard_link(&trace, folder.path().join("events.csv")).unwrap();
    let before = contents(folder.path());
    for out in [Path::new(&trace), &folder.path().join("link.json"), &run.join("../run/summary.json")] {
        export(&run, "perfetto", out, &[]).refuses(&["never overwrites an input"]);
    }
    export(&run, "csv", folder.path(), &[]).refuses(&["events.csv", "never overwrites an input"]);
    export(&run, "csv", Path::new(&trace), &[]).refuses(&["cannot create the folder"]);
    export(&run, "perfetto", &run, &[]).refuses(&["is a folder"]);
    if cfg!(feature = "otf2") {
        export(&run, "otf2", &run.with_extension("otf2"), &[]).refuses(&["run is in the way"]);
    }
    assert!(before == contents(folder.path()));
}

fn fails_without_harm(format: &str) {
    let (folder, run) = pipeline(4);
    let out = folder.path().join(format);
    export(&run, format, &out, &[]).text();
    export(&run, format, &out, &[]).text();
    let before = contents(folder.path());
    // Writes fail beyond the first kilobytes, as on a full disk.
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 4; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_skewbench"), "export"]);
    Outcome::of(limited.arg(&run).args(["--format", format, "-o"]).arg(&out)).refuses(&["cannot export to"]);
    assert!(before == contents(folder.path()), "{format}");
}

#[test]
fn a_failed_export_leaves_the_earlier_one_as_it_was() {
    fails_without_harm("csv");
    fails_without_harm("perfetto");
}

#[test]
#[cfg_attr(not(feature = "parquet"), ignore = "needs the feature parquet")]
fn a_failed_parquet_export_leaves_the_earlier_one_as_it_was() {
    fails_without_harm("parquet");
}

#[test]
#[cfg_attr(not(feature = "otf2"), ignore = "needs the feature otf2")]
fn a_failed_otf2_export_leaves_the_earlier_one_as_it_was() {
    fails_without_harm("otf2");
}

#[test]
#[cfg(not(all(feature = "parquet", feature = "otf2")))]
fn a_format_that_was_not_built_names_its_feature() {
    let (folder, run) = pipeline(4);
    let formats = [("parquet", cfg!(feature = "parquet")), ("otf2", cfg!(feature = "otf2"))];
    for (format, _) in formats.into_iter().filter(|(_, is_built)| !is_built) {
        export(&run, format, &folder.path().join(format), &[]).refuses(&[&format!("--features {format}")]);
    }
}
