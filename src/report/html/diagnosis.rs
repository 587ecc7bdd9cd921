//! Findings with their evidence, and a hang's chain of waits, for a page.

use serde_json::{Value, json};

use crate::analysis::Findings;
use crate::analysis::evidence::{Culprit, Hang, HangWait};
use crate::analysis::hang::{Blocker, blockers};
use crate::analysis::overview::{FindingView, Overview, ViewSubject};
use crate::report::{findings, hang};
use crate::text::{rank_list, sentence};
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

pub fn findings(timeline: &Timeline, found: &Findings, overview: &Overview) -> Value {
    let all = found.reported(timeline).into_iter().zip(findings::words(timeline, found)).zip(&overview.findings);
    Value::from_iter(all.map(|((finding, words), shown)| {
        json!({
            "cause": finding.cause,
            "fault": words.fault,
            "share": words.share,
            "evidence": words.evidence,
            "advice": words.advice,
            "view": shown.as_ref().map(|shown| view(timeline, overview, shown)),
        })
    }))
}

fn view(timeline: &Timeline, overview: &Overview, view: &FindingView) -> Value {
    let base = overview.bins.span.start;
    let collective = view.collective.as_ref();
    let name = collective.map_or(String::new(), |one| format!("{} #{}", timeline.names.get(one.name), one.index));
    let caption = match view.subject {
        ViewSubject::Arrival => {
            let late = collective.map_or(Nanos::ZERO, |one| one.latest - one.earliest);
            format!("rank {} comes {late:#} late to {name}", timeline.tracks[view.tracks[0]].rank)
        }
        ViewSubject::Transfer => {
            format!("the transfer of {name} takes {:#}", collective.map_or(Nanos::ZERO, |one| one.end - one.latest))
        }
        ViewSubject::FirstStep(number) => format!("step {number}, the first"),
        ViewSubject::LongestStep(number) => format!("step {number}, the longest"),
        ViewSubject::UsualStep(number) => format!("step {number}, a usual one"),
        ViewSubject::Hang => "the end of the record, and what each rank was in".to_owned(),
    };
    json!({
        "from": view.span.start - base,
        "to": view.span.end - base,
        "tracks": view.tracks,
        "collective": collective.map(|one| overview.kept_ids[&one.key]),
        "caption": sentence(&caption),
    })
}

pub fn hang(timeline: &Timeline, hang: &Hang, overview: &Overview, period: Span) -> Value {
    let culprit = |culprit: &Culprit| {
        json!({
            "rank": culprit.rank,
            "host": culprit.host,
            "track": timeline.tracks.of_rank(culprit.rank),
            "fault": if culprit.unreachable { "cannot be reached" } else { culprit.fault().words() },
            "words": Vec::from_iter(hang::culprit(culprit).iter().map(|line| sentence(line))),
        })
    };
    let wait = |(wait, blocker): (&HangWait, Option<Blocker>)| {
        json!({
            "ranks": rank_list(wait.ranks.iter().copied()),
            "count": wait.ranks.len(),
            "tracks": Vec::from_iter(timeline.tracks.of_ranks(&wait.ranks)),
            "name": hang::short_place(wait),
            "place": hang::place(wait),
            "whom": hang::whom(wait, &hang.unseen),
            "behind": blocker,
        })
    };
    json!({
        "culprits": Value::from_iter(hang.culprits.iter().map(culprit)),
        "waits": Value::from_iter(hang.waits.iter().zip(blockers(hang)).map(wait)),
        "stuck": stuck(timeline, hang, overview, period),
    })
}

/// Where the input lacks the event that a rank was in, or it was in none, that begins with the end of its record.
fn stuck(timeline: &Timeline, hang: &Hang, overview: &Overview, period: Span) -> Value {
    let base = overview.bins.span.start;
    let recorded = hang.stuck.iter().map(
        |one| json!({"track": one.track, "from": one.span.start - base, "to": one.span.end - base, "wait": one.wait}),
    );
    let waits = hang.waits.iter().enumerate().filter(|_| hang.stuck.is_empty());
    let waiting = waits.flat_map(|(place, wait)| wait.ranks.iter().map(move |&rank| (rank, Some(place))));
    let ranks = hang.culprits.iter().map(|culprit| (culprit.rank, None)).chain(waiting);
    let unrecorded = ranks.filter(|_| period.end == Nanos::MAX).filter_map(|(rank, wait)| {
        let track = timeline.tracks.of_rank(rank)?;
        Some(json!({"track": track, "from": overview.tracks[track].end.unwrap_or(base) - base, "to": null, "wait": wait}))
    });
    Value::from_iter(recorded.chain(unrecorded))
}
