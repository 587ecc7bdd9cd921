//! The report for a terminal. It fits one screen, unless tables or occurrences are asked for.

mod details;
mod occurrences;

use std::io::{Result, Write};

use super::findings::{self, FindingWords};
use super::{facts, notes, verdict};
use crate::analysis::Findings;
use crate::text::{counted, printable};
use crate::trace::{Timeline, Warning};

/// With these, the report has at most 25 lines.
const MAX_VERDICT_DETAILS: usize = 5;
const MAX_FINDINGS: usize = 3;

/// What is shown beyond one screen.
#[derive(Clone, Copy)]
pub struct TextExtras {
    pub details: bool,
    pub occurrences: bool,
}

pub fn analysis(out: &mut impl Write, timeline: &Timeline, findings: &Findings, extras: TextExtras) -> Result<()> {
    let limit = |brief| if extras.details { usize::MAX } else { brief };
    let words = verdict::words(timeline, findings);
    let simulated = if timeline.job.simulated { " (simulated run)" } else { "" };
    writeln!(out, "Verdict{simulated}: {}.", printable(&words.headline))?;
    let shown = if words.details.len() > limit(MAX_VERDICT_DETAILS) { MAX_VERDICT_DETAILS - 1 } else { usize::MAX };
    for detail in words.details.iter().take(shown) {
        writeln!(out, "  {}", printable(detail))?;
    }
    if words.details.len() > shown {
        writeln!(out, "  --details gives {}.", counted(words.details.len() - shown, "more line"))?;
    }
    list_findings(out, &findings::words(timeline, findings), limit(MAX_FINDINGS))?;
    writeln!(out)?;
    for (label, line) in facts::of(timeline, findings) {
        writeln!(out, "{:9}{}", format!("{label}:"), printable(&line))?;
    }
    if !facts::has_times(findings) {
        return Ok(());
    }
    if extras.details {
        details::tables(out, timeline, findings)?;
    } else if !extras.occurrences {
        writeln!(out, "More:    --details gives tables, and --top N the collectives with most skew")?;
    }
    if extras.occurrences {
        occurrences::list(out, timeline, findings)?;
    }
    Ok(())
}

/// The warnings that `analysis` leaves to be given.
pub fn warnings(findings: &Findings, extras: TextExtras) -> Vec<Warning> {
    let unsaid = notes::besides_the_verdict(findings);
    if extras.details { unsaid } else { notes::fewer(unsaid) }
}

fn list_findings(out: &mut impl Write, all: &[FindingWords], limit: usize) -> Result<()> {
    match all.len() {
        0 => return Ok(()),
        1 => writeln!(out, "\nFinding:")?,
        count if count <= limit => writeln!(out, "\nFindings, the costliest first:")?,
        count => writeln!(out, "\nThe costliest {limit} of {count} findings (--details gives all):")?,
    }
    for FindingWords { title, evidence, advice, .. } in all.iter().take(limit) {
        writeln!(out, "  {}", printable(title))?;
        for line in evidence.iter().chain([advice]) {
            writeln!(out, "    {}", printable(line))?;
        }
    }
    Ok(())
}
