//! From a `Recording` to a `Timeline`: which events are one collective, how the clocks relate, and where steps begin.
//!
//! The members of a collective start at different times but end together, and the irregular intervals between those
//! ends are a fingerprint that no clock offset changes. So events are matched first, and clocks are fitted to the
//! matches. docs/method.md works through examples.

mod caveats;
mod clock_steps;
mod clocks;
#[cfg(test)]
mod examples;
mod groups;
mod matched;
mod matching;
mod steps;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::groups::GroupTable;
use self::matching::Matches;
use crate::trace::{Recording, Timeline};

pub fn align(mut recording: Recording) -> Result<Timeline> {
    clocks::renumber(&mut recording.tracks);
    let as_recorded = Matches::of(&recording);
    let may_be_set = !recording.job.has_steady_clocks;
    let matches = may_be_set.then(|| clock_steps::undo(&mut recording, &as_recorded)).flatten().unwrap_or(as_recorded);
    let Matches { matched, claimed, clock_errors } = matches;
    recording.caveats.warnings.extend(recording.clock_steps.warnings());
    recording.caveats.warnings.extend(clocks::align(&mut recording.tracks, &matched, &clock_errors));

    let table = GroupTable::of(&recording, &matched);
    recording.caveats.warnings.extend(caveats::of_inferred_groups(&recording.tracks, &matched, &table.groups));
    recording.caveats.append(caveats::of_unmatched_events(&recording, &matched, &claimed));
    recording.caveats.extend(clocks::several_captures(&recording.tracks));

    let mut timeline = table.into_timeline(recording, &matched);
    steps::complete(&mut timeline)?;
    Ok(timeline)
}
