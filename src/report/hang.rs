//! A hang in words: who never arrived, and who waits in what.

use super::words::Words;
use crate::analysis::evidence::{Culprit, CulpritFault, DumpedFault, Hang, HangWait, HungOperation};
use crate::text::{counted, rank_list, sentence};
use crate::units::Rank;

const MAX_CULPRITS: usize = 8;
const MAX_FRAMES: usize = 4;
const MAX_WAITS: usize = 24;

fn list(ranks: &[Rank]) -> String {
    rank_list(ranks.iter().copied())
}

pub fn words(hang: &Hang) -> Words {
    let Hang { culprits, waits, unseen, .. } = hang;
    let mut chain = Vec::from_iter(culprits.iter().take(MAX_CULPRITS).flat_map(culprit));
    chain.extend(waits.iter().take(MAX_WAITS).map(|one| wait(one, unseen)));
    if waits.len() > MAX_WAITS {
        chain.push(format!("`skewbench analyze --json` lists {}", counted(waits.len() - MAX_WAITS, "more wait")));
    }
    words_around(hang, chain)
}

/// For a page, which draws them.
pub fn words_without_waits(hang: &Hang) -> Words {
    words_around(hang, Vec::new())
}

fn words_around(hang: &Hang, chain: Vec<String>) -> Words {
    let Hang { culprits, doubt, waits, silent, unseen, .. } = hang;
    let named: Vec<Rank> = culprits.iter().map(|culprit| culprit.rank).collect();
    let headline = if culprits.iter().any(|culprit| culprit.unreachable) {
        format!("the job hung: {} cannot be reached", hang.culprit_hosts())
    } else if !named.is_empty() {
        format!("the job hung: {}", hang.faults())
    } else if let Some(doubt) = doubt {
        format!("the job hung: {doubt}")
    } else if waits.iter().any(|wait| wait.waiting_for.is_empty()) {
        "the job hung where all members had arrived. Suspect the network or the library, or a timeout that is too short"
            .to_owned()
    } else if unseen.is_empty() && silent.is_empty() && !waits.is_empty() {
        "the job hung with ranks waiting for each other".to_owned()
    } else {
        "the job hung, and these files do not show which rank never arrived".to_owned()
    };
    let mut details = [vec![hang.quiet()], chain].concat();
    let others: Vec<Rank> = silent.iter().copied().filter(|rank| named.binary_search(rank).is_err()).collect();
    details.extend((!others.is_empty()).then(|| format!("there is no last state of {}", list(&others))));
    details.extend((!unseen.is_empty()).then(|| {
        format!("there is no file of {} here. Copy all hosts' traces into one folder, and analyze that", list(unseen))
    }));
    Words { headline, details: details.iter().map(|detail| sentence(detail)).collect() }
}

pub fn culprit(Culprit { rank, host, phase, unreachable, dumped }: &Culprit) -> Vec<String> {
    if let Some(dumped) = dumped {
        return [dumped_call(*rank, dumped)].into_iter().chain(stack(&dumped.stack)).collect();
    }
    let host = host.as_ref().map_or(String::new(), |host| format!(" on {host}"));
    vec![match phase {
        _ if *unreachable => format!("rank {rank}{host} was running, but no message got through"),
        Some(phase) => format!("rank {rank}{host} stopped in {phase}, waiting for no other rank"),
        None => format!(
            "rank {rank}{host} could not say where it was: it was killed or stopped, or its host, GPU or disk does \
             not answer"
        ),
    }]
}

fn dumped_call(rank: Rank, DumpedFault { fault, call, expected_call, .. }: &DumpedFault) -> String {
    let Some(call) = call else {
        return format!("rank {rank} waits for no other rank: its dump has no unfinished call");
    };
    match fault {
        CulpritFault::NeverArrived => format!("rank {rank} waits for no other rank. Its last call was {call}"),
        CulpritFault::DeviceStopped => format!("the GPU of rank {rank} stopped in or before {call}"),
        CulpritFault::OtherCall => {
            format!("rank {rank} called {call}, and the others {}", expected_call.as_deref().unwrap_or_default())
        }
    }
}

fn stack(frames: &[String]) -> Option<String> {
    // PyTorch's own frames say nothing of where the job was.
    let own = &frames[frames.iter().position(|frame| !frame.contains("/torch/")).unwrap_or(0)..];
    (!own.is_empty()).then(|| format!("it was made in {}", own[..own.len().min(MAX_FRAMES)].join(", from ")))
}

fn wait(wait: &HangWait, unseen: &[Rank]) -> String {
    let ending = if wait.ranks.len() == 1 { "s" } else { "" };
    format!("{} wait{ending} in {}, {}", list(&wait.ranks), place(wait), whom(wait, unseen))
}

/// It can follow "in".
pub fn place(wait: &HangWait) -> String {
    place_with(wait, |hung| format!(" of the {} group ({})", hung.group, list(&hung.members)))
}

/// "all_reduce #3 in step 5".
pub fn short_place(wait: &HangWait) -> String {
    place_with(wait, |_| String::new())
}

fn place_with(wait: &HangWait, group: impl Fn(&HungOperation) -> String) -> String {
    let named = |hung: &HungOperation| format!("{} #{}{}", hung.op.name(), hung.index, group(hung));
    let within = wait.operation.as_ref().map_or(String::new(), named);
    Vec::from_iter([&*within, &wait.phase].into_iter().filter(|part| !part.is_empty())).join(" in ")
}

pub fn whom(HangWait { waiting_for, .. }: &HangWait, unseen: &[Rank]) -> String {
    match waiting_for[..] {
        [] => "which all members have reached".to_owned(),
        [first, _, ..] if unseen.binary_search(&first).is_ok() => format!("perhaps for some of {}", list(waiting_for)),
        _ => format!("for {}", list(waiting_for)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Nanos;

    fn headline(culprits: Vec<Culprit>, waiting_for: &[Rank], silent: &[Rank], unseen: &[Rank]) -> String {
        let (ranks, phase) = (vec![Rank(0)], "start-up".into());
        let waits = vec![HangWait { ranks, phase, operation: None, waiting_for: waiting_for.into() }];
        words(&Hang {
            quiet_ns: Nanos::seconds(9),
            culprits,
            waits,
            silent: silent.into(),
            unseen: unseen.into(),
            ..Hang::default()
        })
        .headline
    }

    #[test]
    fn the_headline_names_the_culprit_and_no_silent_bystander() {
        let culprits = vec![Culprit::absent(Rank(3), Some("node".into()), None)];
        assert_eq!(headline(culprits, &[Rank(3)], &[Rank(4)], &[]), "the job hung: rank 3 never arrived");
    }

    #[test]
    fn without_a_culprit_the_headline_says_what_is_known() {
        assert!(headline(vec![], &[], &[], &[]).contains("all members had arrived"));
        assert!(headline(vec![], &[Rank(1)], &[], &[]).contains("each other"));
        assert!(headline(vec![], &[Rank(1)], &[], &[Rank(1)]).contains("do not show"));
    }
}
