//! The report for a browser: one file that holds its data, its style and its script.

mod changes;
mod diagnosis;
mod energy;
mod job;
mod network;
mod packed;
mod rails;
mod summary;

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

pub use self::job::JobContents;
pub use self::summary::PageSource;
use crate::text::printable;
use crate::trace::network::NetworkSummary;
use crate::trace::summary::Summary;
use crate::whole;

/// How every page begins.
const DOCTYPE: &str = "<!doctype html>";

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str =
    concat!(include_str!("page/theme.css"), include_str!("page/layout.css"), include_str!("page/charts.css"));
/// Each comes after those that it imports. They share one scope in the page.
const MODULES: &[&str] = &[
    include_str!("page/format.js"),
    include_str!("page/dom.js"),
    include_str!("page/prose.js"),
    include_str!("page/address.js"),
    include_str!("page/tip.js"),
    include_str!("page/data.js"),
    include_str!("page/canvas.js"),
    include_str!("page/cells.js"),
    include_str!("page/selection.js"),
    include_str!("page/rows.js"),
    include_str!("page/tracks.js"),
    include_str!("page/stuck.js"),
    include_str!("page/missing.js"),
    include_str!("page/gestures.js"),
    include_str!("page/collective.js"),
    include_str!("page/timeline.js"),
    include_str!("page/heatmap.js"),
    include_str!("page/split.js"),
    include_str!("page/steps.js"),
    include_str!("page/replicas.js"),
    include_str!("page/bandwidth.js"),
    include_str!("page/histogram.js"),
    include_str!("page/spreads.js"),
    include_str!("page/groups.js"),
    include_str!("page/energy.js"),
    include_str!("page/hang.js"),
    include_str!("page/lead.js"),
    include_str!("page/changes.js"),
    include_str!("page/network.js"),
    include_str!("page/search.js"),
    include_str!("page/job.js"),
    include_str!("page/main.js"),
];

/// To be called before the work, which can take minutes. `-o run/*.trace` must not cost a trace.
pub fn check_destination(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "it is a folder; name a file, such as {}", path.join("report.html").display());
    let folder = whole::folder_of(path);
    ensure!(folder.is_dir(), "there is no folder {}; create it first", folder.display());
    if path.is_file() && !whole::is_stream(path) {
        let mut head = Vec::new();
        File::open(path)?.take(DOCTYPE.len() as u64).read_to_end(&mut head)?;
        let is_page = head.is_empty() || head.eq_ignore_ascii_case(DOCTYPE.as_bytes());
        ensure!(is_page, "it exists and is not a web page; give another name, or remove it");
    }
    Ok(())
}

pub fn job_page(source: &PageSource<'_>, contents: &JobContents<'_>) -> Result<String> {
    let (packed, ops) = packed::pack(contents.timeline, contents.overview);
    page(summary::of(source, job::lead(contents), "job", job::body(contents, &ops)), &packed)
}

pub fn network_page(source: &PageSource<'_>, run: &Summary, network: &NetworkSummary) -> Result<String> {
    page(summary::of(source, network::lead(run, network), "network", network::body(run, network)), &[])
}

fn page(mut summary: Value, packed: &[u8]) -> Result<String> {
    spell_out(&mut summary);
    let script: String = MODULES.iter().copied().map(without_imports).collect();
    let parts = [
        format!("<style>\n{STYLE}</style>\n"),
        embedded("summary", &serde_json::to_vec(&summary)?)?,
        embedded("packed", packed)?,
        format!("<script type=\"module\">\n{script}</script>\n"),
    ];
    Ok(PAGE.replacen("</head>", &(parts.concat() + "</head>"), 1))
}

/// Gzipped and in Base64, so that no text of a trace can end the element that holds it.
fn embedded(id: &str, bytes: &[u8]) -> Result<String> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
    encoder.write_all(bytes)?;
    let text = base64::engine::general_purpose::STANDARD.encode(encoder.finish()?);
    Ok(format!("<script id=\"{id}\" type=\"text/plain\">{text}</script>\n"))
}

/// Shows, in every string, the characters that would hide or reorder the text around them.
fn spell_out(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(spell_out),
        Value::Object(fields) => fields.values_mut().for_each(spell_out),
        _ => {}
    }
}

fn without_imports(module: &str) -> String {
    let (mut kept, mut in_import) = (String::new(), false);
    for line in module.split_inclusive('\n') {
        let is_import = in_import || line.starts_with("import ");
        in_import = is_import && !line.trim_end().ends_with(';');
        kept += if is_import { "" } else { line };
    }
    kept
}
