//! `skewbench report`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::input::InputFlags;
use super::layout::LayoutFlags;
use super::period::{self, PeriodFlags};
use super::{compare, output};
use crate::analysis::Options;
use crate::analysis::compare::ComparedRun;
use crate::analysis::overview::{Detail, PicturedJob, picture};
use crate::energy;
use crate::import::Inputs;
use crate::report::html::{self, JobContents, PageSource};
use crate::text::{printable, quoted};
use crate::trace::Timeline;
use crate::units::{Bytes, Nanos, Rank, Span};
use crate::whole;

const DEFAULT_TOP: usize = 10;
const DEFAULT_DETAIL: u64 = 300_000;

/// Write one page for a browser: findings, their evidence, and tables. It works offline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # A proxy's output folder
  skewbench report run/ -o run.html
  # Exports of nsys, with rail windows
  skewbench report node*.sqlite --tp 8 --pp 4 -o job.html
  # What changed since an earlier run
  skewbench report after/ --baseline before/ -o change.html
  # With every event of one second of a long run
  skewbench report run/ --keep 30s..31s -o part.html")]
pub struct Args {
    #[command(flatten)]
    input: InputFlags,

    /// The page to write. An earlier page is replaced
    #[arg(short, long, value_name = "FILE.html")]
    out: PathBuf,

    /// List this many of each kind of collective, the worst first
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP)]
    top: usize,

    /// Keep about this many events whole, and the rest only in bins. Each takes up to 12 bytes
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DETAIL)]
    detail: u64,

    /// Keep every event of this stretch too, and open the page there. Seconds, or with units: 250ms..260ms
    #[arg(long, value_name = "FROM..TO", value_parser = stretch, allow_hyphen_values = true)]
    keep: Option<Span>,

    /// Keep that stretch only on these ranks, with commas between them
    #[arg(long, value_name = "RANKS", value_delimiter = ',', requires = "keep")]
    keep_ranks: Vec<u32>,

    /// Show what changed since this run, or this folder of earlier runs, as compare does
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,

    #[command(flatten)]
    period: PeriodFlags,

    #[command(flatten)]
    layout: LayoutFlags,
}

fn stretch(text: &str) -> Result<Span, &'static str> {
    // A rank's first events may come before the first rank's.
    let time = |text: &str| match text.strip_prefix('-') {
        Some(size) => period::time(size).map(|size| Nanos::ZERO - size),
        None => period::time(text),
    };
    let (from, to) = text.split_once("..").ok_or("give two times, such as 30s..31s")?;
    Some(Span { start: time(from)?, end: time(to)? })
        .filter(|span| span.start < span.end)
        .ok_or("give the earlier time first")
}

pub fn run(args: &Args) -> Result<()> {
    let window = args.period.span()?;
    let unwritable = || format!("cannot write {}", args.out.display());
    html::check_destination(&args.out).with_context(unwritable)?;
    let page = page(args, window)?;
    whole::write_file(&args.out, |out| Ok(out.write_all(page.as_bytes())?)).with_context(unwritable)?;
    output::note(format_args!("Wrote {} ({})", printable(&args.out.to_string_lossy()), Bytes(page.len() as u64)));
    Ok(())
}

fn page(args: &Args, window: Span) -> Result<String> {
    let inputs = args.input.find()?;
    // Traces stand without their summary, so a damaged one costs only what it would have added.
    let summary = inputs.summary().or_else(|why| if inputs.has_events() { Ok(None) } else { Err(why) })?;
    let is_network = summary.as_ref().is_some_and(|summary| summary.network.is_some());
    let run = ComparedRun { summary, timeline: (!is_network).then(|| args.input.timeline(&inputs)).transpose()? };
    let compared =
        |earlier: &PathBuf| compare::against([earlier, &args.input.paths[0]], &args.input.kernels, &run, None);
    let comparison = args.baseline.as_ref().map(compared).transpose()?;
    let source = PageSource { paths: &args.input.paths, baseline: args.baseline.as_deref().zip(comparison.as_ref()) };
    match compare::network(&run) {
        Some((summary, network)) => html::network_page(&source, summary, network),
        None => job_page(args, window, &source, &inputs, run.timeline.as_ref().expect("all other runs have one")),
    }
}

fn job_page(
    args: &Args,
    window: Span,
    source: &PageSource<'_>,
    inputs: &Inputs,
    timeline: &Timeline,
) -> Result<String> {
    let track = |&rank: &u32| {
        let lacking = || format!("--keep-ranks names rank {rank}, which is not in {}", timeline.tracks.files());
        timeline.tracks.of_rank(Rank(rank)).with_context(lacking)
    };
    let tracks = args.keep_ranks.iter().map(track).collect::<Result<_>>()?;
    let detail = Detail { events: args.detail, stretch: args.keep, tracks };
    let options = Options { threshold: Nanos::ZERO, top: Some(args.top), window };
    let PicturedJob { findings, overview, rails } = picture(timeline, options, args.layout.given(), &detail)?;
    let Span { start, end } = overview.bins.span;
    ensure!(
        args.keep.is_none_or(|keep| keep.overlaps(overview.bins.span)),
        "no event lies in the stretch of --keep: they run from {start} to {end}, and a number without a unit is seconds"
    );
    output::warn(&findings.warnings);
    // Most runs have none, which is worth a word only to someone who gave a layout.
    if let Err(why) = &rails
        && args.layout.given().says_anything()
    {
        output::note_error("warning: no rail windows", why);
    }
    let energy = energy::load(inputs).inspect_err(|why| output::note_error("warning: no energy", why)).ok().flatten();
    let (rails, energy, command) = (rails.as_ref().ok(), energy.as_ref(), &command(args, window));
    let (findings, overview, detail) = (&findings, &overview, &detail);
    html::job_page(source, &JobContents { timeline, findings, overview, detail, rails, energy, command })
}

/// With the flags that bear on the findings and the timeline.
fn command(args: &Args, window: Span) -> String {
    let mut words = Vec::from_iter(args.input.words().iter().map(|word| quoted(word)));
    words.extend((window.start > Nanos::MIN).then(|| format!("--from {}ns", window.start.0)));
    words.extend((window.end < Nanos::MAX).then(|| format!("--to {}ns", window.end.0)));
    words.extend((args.top != DEFAULT_TOP).then(|| format!("--top {}", args.top)));
    words.extend((args.detail != DEFAULT_DETAIL).then(|| format!("--detail {}", args.detail)));
    format!("skewbench report {}", words.join(" "))
}
