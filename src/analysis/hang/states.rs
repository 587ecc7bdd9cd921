//! Finds a hang's cause from the state that each rank wrote when it gave up.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::chain::along_the_chain;
use crate::analysis::evidence::{Culprit, Hang, HangWait, HungOperation};
use crate::trace::native::{Activity, LastState, RankHangState, Series};
use crate::units::{OpKind, Rank};

/// A phase's position, and in it an operation: its series, its number from 1 and its kind.
type WaitPoint<'a> = (u64, Option<(&'a Series, u32, OpKind)>);

fn wait_points(state: &LastState) -> Vec<WaitPoint<'_>> {
    let inside = state.series.iter().filter_map(|progress| Some((&progress.series, progress.begun, progress.inside?)));
    let sync_point = (state.activity == Activity::Meeting).then_some(None);
    inside.map(Some).chain(sync_point).map(|operation| (state.position, operation)).collect()
}

fn has_reached(state: &LastState, (position, operation): WaitPoint<'_>) -> bool {
    let has_begun = |(series, number, _): (&Series, u32, OpKind)| {
        state.series.iter().any(|progress| progress.series == *series && progress.begun >= number)
    };
    state.position > position || (state.position == position && operation.is_none_or(has_begun))
}

/// What the files say of each rank that has one.
struct HungJob<'a> {
    world_size: u32,
    seen: BTreeMap<Rank, &'a RankHangState>,
}

/// `None` if no rank gave up.
pub fn diagnose(world_size: u32, states: &[RankHangState]) -> Option<Hang> {
    let quiet_ns = states.iter().filter_map(|one| Some(one.state.as_ref()?.quiet_ns)).min()?;
    let job = HungJob { world_size, seen: states.iter().map(|one| (one.rank, one)).collect() };
    let waits = job.waits();
    let silent = Vec::from_iter(job.seen.keys().copied().filter(|rank| job.state_of(rank).is_none()));
    let culprits = job.culprits(&waits, &silent);
    let waits = along_the_chain(waits, &culprits);
    let unseen = (0..world_size).map(Rank).filter(|rank| !job.seen.contains_key(rank)).collect();
    Some(Hang { quiet_ns, culprits, waits, silent, unseen, ..Hang::default() })
}

/// Of the hosts that answered a roll call and those that did not, the fewer. The caller may be the one that is cut off,
/// so of two equal sides neither is named.
pub fn unreachable_hosts<'a>(
    hosts: impl Iterator<Item = (Rank, &'a str)> + Clone,
    unheard: &[Rank],
) -> BTreeSet<&'a str> {
    let silent = hosts.clone().filter(|(rank, _)| unheard.binary_search(rank).is_ok()).map(|(_, host)| host);
    let silent = BTreeSet::from_iter(silent);
    let heard = BTreeSet::from_iter(hosts.map(|(_, host)| host).filter(|host| !silent.contains(host)));
    match heard.len().cmp(&silent.len()) {
        Ordering::Less => heard,
        Ordering::Equal => BTreeSet::new(),
        Ordering::Greater => silent,
    }
}

impl HungJob<'_> {
    fn state_of(&self, rank: &Rank) -> Option<&LastState> {
        self.seen.get(rank)?.state.as_ref().filter(|state| state.activity != Activity::Unknown)
    }

    fn waits(&self) -> Vec<HangWait> {
        let (mut waits, mut wait_at) = (Vec::<HangWait>::new(), FxHashMap::default());
        for (&rank, state) in self.seen.keys().filter_map(|rank| Some((rank, self.state_of(rank)?))) {
            for point in wait_points(state) {
                let index = *wait_at.entry(point).or_insert(waits.len());
                waits.extend((index == waits.len()).then(|| self.wait_at(point, state)));
                waits[index].ranks.push(rank);
            }
        }
        waits
    }

    /// With no rank in it yet.
    fn wait_at(&self, point: WaitPoint<'_>, state: &LastState) -> HangWait {
        let members = point.1.map_or_else(|| (0..self.world_size).map(Rank).collect(), |(series, ..)| series.members());
        let those = |test: &dyn Fn(&Rank) -> bool| Vec::from_iter(members.iter().copied().filter(test));
        let absent = [
            those(&|rank| self.state_of(rank).is_some_and(|state| !has_reached(state, point))),
            those(&|rank| self.state_of(rank).is_none() && self.seen.contains_key(rank)),
            those(&|rank| !self.seen.contains_key(rank)),
        ];
        let waiting_for = absent.into_iter().find(|ranks| !ranks.is_empty()).unwrap_or_default();
        let operation = point.1.map(|(series, number, op)| HungOperation {
            op,
            index: (number - 1).into(),
            group: series.group.label.clone(),
            members,
        });
        HangWait { ranks: Vec::new(), phase: state.phase.clone(), operation, waiting_for }
    }

    /// A rank's own word that it was stuck outweighs another's silence, which a slow disk can also cause.
    fn culprits(&self, waits: &[HangWait], silent: &[Rank]) -> Vec<Culprit> {
        let is_alone = |rank: &&Rank| self.state_of(rank).is_some_and(|state| state.activity == Activity::Alone);
        let mut ranks: Vec<&Rank> = self.seen.keys().filter(is_alone).collect();
        if ranks.is_empty() {
            let awaited: BTreeSet<&Rank> = waits.iter().flat_map(|wait| &wait.waiting_for).collect();
            ranks.extend(silent.iter().filter(|rank| awaited.contains(rank)));
        }
        let unreachable = ranks.is_empty();
        let unheard =
            self.seen.values().filter_map(|one| Some(&one.state.as_ref()?.unheard)).find(|ranks| !ranks.is_empty());
        if let Some(unheard) = unheard.filter(|_| unreachable) {
            let hosts = unreachable_hosts(self.seen.values().map(|one| (one.rank, &*one.host)), unheard);
            ranks.extend(self.seen.keys().filter(|rank| hosts.contains(&*self.seen[rank].host)));
        }
        Vec::from_iter(ranks.into_iter().map(|rank| Culprit {
            unreachable,
            ..Culprit::absent(
                *rank,
                Some(self.seen[rank].host.clone()),
                self.state_of(rank).map(|state| state.phase.clone()),
            )
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::native::{GroupRecord, Progress};
    use crate::units::Nanos;

    /// Inside all-reduce number `begun` of two ranks, from `first`.
    fn reducing(first: u32, begun: u32) -> Option<LastState> {
        let group = GroupRecord::line("tp".into(), Rank(first), 1, 2);
        let series = Series { group, stream: 3, pair: None };
        let series = vec![Progress { series, begun, inside: Some(OpKind::AllReduce) }];
        Some(LastState { series, ..doing(7, Activity::Communicating)? })
    }

    fn doing(position: u64, activity: Activity) -> Option<LastState> {
        let phase = format!("phase {position}");
        Some(LastState {
            quiet_ns: Nanos::seconds(9),
            position,
            phase,
            activity,
            series: Vec::new(),
            unheard: Vec::new(),
        })
    }

    fn hang<const N: usize>(world_size: u32, states: [Option<LastState>; N]) -> Option<Hang> {
        let of_rank = |(rank, state)| RankHangState { rank: Rank(rank), host: format!("node{rank}"), state };
        diagnose(world_size, &Vec::from_iter((0..).zip(states).map(of_rank)))
    }

    fn chain(hang: &Hang) -> Vec<[Vec<u32>; 2]> {
        let numbers = |ranks: &Vec<Rank>| ranks.iter().map(|rank| rank.0).collect();
        hang.waits.iter().map(|wait| [&wait.ranks, &wait.waiting_for].map(numbers)).collect()
    }

    #[test]
    fn waiting_is_followed_through_groups_to_the_rank_that_waits_for_nobody() {
        let found =
            hang(5, [doing(8, Activity::Meeting), reducing(1, 1), reducing(2, 4), doing(7, Activity::Alone), None]);
        let found = found.unwrap();
        assert_eq!(chain(&found), [[vec![2], vec![3]], [vec![0], vec![1, 2, 3]], [vec![1], vec![2]]]);
        assert_eq!((found.culprits.len(), found.culprits[0].rank, found.silent), (1, Rank(3), vec![Rank(4)]));
    }

    #[test]
    fn silence_names_a_rank_but_a_missing_file_does_not() {
        for state in [None, doing(7, Activity::Unknown)] {
            let found = hang(2, [reducing(0, 2), state]).unwrap();
            assert_eq!(found.culprits, [Culprit::absent(Rank(1), Some("node1".into()), None)]);
        }
        let found = hang(2, [reducing(0, 2)]).unwrap();
        assert_eq!((chain(&found), found.culprits, found.unseen), (vec![[vec![0], vec![1]]], vec![], vec![Rank(1)]));
        assert_eq!(hang(2, [None, None]), None);
    }

    #[test]
    fn a_roll_call_names_the_smaller_side_whoever_made_it() {
        let calling = |unheard: &[u32]| {
            Some(LastState { unheard: unheard.iter().copied().map(Rank).collect(), ..reducing(0, 2)? })
        };
        let waiting = || doing(8, Activity::Meeting);
        for states in [
            [calling(&[1]), reducing(0, 2), waiting(), waiting()],
            [reducing(0, 2), calling(&[0, 2, 3]), waiting(), waiting()],
        ] {
            let found = hang(4, states).unwrap().culprits;
            assert_eq!(Vec::from_iter(found.iter().map(|one| (one.rank, one.unreachable))), [(Rank(1), true)]);
        }
        assert_eq!(hang(2, [calling(&[1]), reducing(0, 2)]).unwrap().culprits, []);
    }

    #[test]
    fn no_rank_is_named_where_all_arrived_or_all_wait_for_each_other() {
        let found = hang(3, [reducing(0, 2), reducing(0, 2), doing(8, Activity::Meeting)]).unwrap();
        assert!(found.culprits.is_empty() && found.waits[0].waiting_for.is_empty());
        let found = hang(3, [reducing(0, 2), reducing(1, 1), doing(7, Activity::Communicating)]).unwrap();
        assert!(found.culprits.is_empty() && found.waits.iter().all(|wait| !wait.waiting_for.is_empty()));
    }
}
