//! The words and tables of a page, as JSON. page/summary.d.ts has their types.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::changes;
use crate::analysis::compare::AnyComparison;
use crate::report::facts::Fact;
use crate::report::words::Words;
use crate::text::some_of;
use crate::trace::Warning;

/// What every page has, whatever it is of.
pub struct PageSource<'a> {
    /// What the user gave as input.
    pub paths: &'a [PathBuf],
    /// The earlier run's path, and what changed since.
    pub baseline: Option<(&'a Path, &'a AnyComparison)>,
}

/// The top of a page.
pub struct Lead {
    pub verdict: Value,
    pub words: Words,
    pub simulated: bool,
    pub facts: Vec<Fact>,
    pub warnings: Vec<Warning>,
}

/// `body` goes under the name of its `kind`.
pub fn of(source: &PageSource<'_>, lead: Lead, kind: &str, body: Value) -> Value {
    let PageSource { paths, baseline } = *source;
    let mut summary = json!({
        "title": some_of(paths.iter().map(|path| path.file_name().unwrap_or(path.as_os_str()).display())),
        "version": env!("CARGO_PKG_VERSION"),
        "verdict": lead.verdict,
        "headline": lead.words.headline,
        "details": lead.words.details,
        "simulated": lead.simulated,
        "facts": lead.facts,
        "warnings": lead.warnings,
        "changes": baseline.map(|(earlier, comparison)| changes::of(earlier, paths, comparison)),
    });
    summary[kind] = body;
    summary
}
