//! Moves transfers over shared links, in time order.
//!
//! A link's load is the sum of what its transfers would take of it at full speed. A transfer is slowed by the load of its
//! busiest link, where that is over 1. So like transfers get like shares, and no link carries more than it can. Unlike
//! max-min fairness, this hands on nothing that a transfer leaves unused elsewhere. For that, a change reaches only the
//! transfers on the same links, and not the whole job.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::route::{LinkPlace, Route};
use crate::ids::{TiVec, ids};
use crate::numbering::Numbering;
use crate::units::Nanos;

/// A link's whole bandwidth. Loads are whole numbers, so that taking one off leaves just what was there.
const FULL: u64 = 1 << 30;

ids! {
    /// In the order given to `Contention::new`. Each carries one transfer at a time.
    pub struct RouteId;
    /// In `Contention::links`.
    struct SharedLinkId;
}

#[derive(Default)]
struct SharedLink {
    load: u64,
    moving: Vec<RouteId>,
    /// Whether it is in `Contention::changed`.
    is_changed: bool,
}

#[derive(Default)]
struct RouteState {
    loads: Vec<(SharedLinkId, u64)>,
    is_moving: bool,
    /// The time that it would still need at full speed, as of `since`.
    left_ns: f64,
    since: Nanos,
    /// The load that holds it back, and where that is.
    busiest: Option<(u64, SharedLinkId)>,
    /// Of its one entry in `Contention::events` that counts. That may be before its end, but not after.
    wakes: Option<Nanos>,
}

impl RouteState {
    fn load(&self) -> u64 {
        self.busiest.map_or(FULL, |(load, _)| load)
    }

    fn slowdown(&self) -> f64 {
        self.load() as f64 / FULL as f64
    }

    fn end(&self) -> Nanos {
        self.since + Nanos::from_f64(self.left_ns * self.slowdown())
    }
}

pub struct Contention {
    links: TiVec<SharedLinkId, SharedLink>,
    routes: TiVec<RouteId, RouteState>,
    events: BinaryHeap<Reverse<(Nanos, RouteId)>>,
    /// Overloaded links whose transfers have yet to learn of a change. All that happens at one time is told at once.
    changed: Vec<SharedLinkId>,
    now: Nanos,
}

impl Contention {
    /// Routes that come with the same number are never used at once.
    pub fn new<'a>(routes: impl IntoIterator<Item = (usize, &'a Route)>) -> Self {
        let (mut places, mut states) = (Numbering::<usize, LinkPlace>::default(), TiVec::new());
        let mut users: Vec<Vec<(usize, u64, RouteId)>> = Vec::new();
        for (turns, route) in routes {
            let id = states.push_and_get_key(RouteState::default());
            for &(place, load) in &route.loads {
                let link = places.number(place);
                users.resize_with(places.keys.len(), Vec::new);
                users[link].push((turns, (load * FULL as f64) as u64, id));
            }
        }
        // Only links that can be overloaded are followed, and of those with the same users, only one.
        let (mut links, mut known) = (TiVec::new(), FxHashSet::default());
        for users in &mut users {
            users.sort_unstable();
            let most: u64 = users.chunk_by(|a, b| a.0 == b.0).map(|in_turns| in_turns[in_turns.len() - 1].1).sum();
            if most > FULL && known.insert(&users[..]) {
                let link = links.push_and_get_key(SharedLink::default());
                users.iter().for_each(|&(_, load, route)| states[route].loads.push((link, load)));
            }
        }
        Self { links, routes: states, events: BinaryHeap::new(), changed: Vec::new(), now: Nanos::MIN }
    }

    /// Begins a transfer that takes `alone_ns` at full speed. Gives its end if nothing can get in its way, and otherwise
    /// leaves that to `next_end`. `at` is not before the latest end that `next_end` gave.
    pub fn begin(&mut self, id: RouteId, at: Nanos, alone_ns: f64) -> Option<Nanos> {
        let route = &mut self.routes[id];
        if route.loads.is_empty() || alone_ns == 0.0 {
            return Some(at + Nanos::from_f64(alone_ns));
        }
        (route.left_ns, route.since) = (alone_ns, at);
        self.wake(id, at);
        None
    }

    /// The transfer that ends first.
    pub fn next_end(&mut self) -> Option<(RouteId, Nanos)> {
        loop {
            if self.events.peek().is_none_or(|&Reverse((time, _))| time > self.now) {
                self.spread_changes();
            }
            let Reverse((time, id)) = self.events.pop()?;
            let route = &mut self.routes[id];
            if route.wakes.take_if(|wakes| *wakes == time).is_none() {
                continue;
            }
            self.now = time;
            if !route.is_moving {
                self.set_moving(id, true);
                self.hold_back(id, self.busiest(id));
            } else if route.end() > time {
                self.wake(id, self.routes[id].end());
            } else {
                self.set_moving(id, false);
                return Some((id, time));
            }
        }
    }

    fn wake(&mut self, id: RouteId, at: Nanos) {
        if self.routes[id].wakes.is_none_or(|wakes| at < wakes) {
            self.routes[id].wakes = Some(at);
            self.events.push(Reverse((at, id)));
        }
    }

    fn set_moving(&mut self, id: RouteId, is_moving: bool) {
        self.routes[id].is_moving = is_moving;
        for &(at, load) in &self.routes[id].loads {
            let link = &mut self.links[at];
            let before = link.load;
            if is_moving {
                link.load += load;
                link.moving.push(id);
            } else {
                link.load -= load;
                link.moving.retain(|&other| other != id);
            }
            if link.load.max(before) > FULL && !std::mem::replace(&mut link.is_changed, true) {
                self.changed.push(at);
            }
        }
    }

    fn spread_changes(&mut self) {
        while let Some(at) = self.changed.pop() {
            self.links[at].is_changed = false;
            let load = self.links[at].load;
            for place in 0..self.links[at].moving.len() {
                let id = self.links[at].moving[place];
                let route = &self.routes[id];
                if load > route.load() {
                    self.hold_back(id, Some((load, at)));
                } else if route.busiest.is_some_and(|(before, link)| link == at && load < before) {
                    self.hold_back(id, self.busiest(id));
                }
            }
        }
    }

    fn busiest(&self, id: RouteId) -> Option<(u64, SharedLinkId)> {
        self.routes[id].loads.iter().map(|&(at, _)| (self.links[at].load, at)).max().filter(|&(load, _)| load > FULL)
    }

    /// From now on.
    fn hold_back(&mut self, id: RouteId, busiest: Option<(u64, SharedLinkId)>) {
        let route = &mut self.routes[id];
        route.left_ns = (route.left_ns - (self.now - route.since).as_f64() / route.slowdown()).max(0.0);
        (route.since, route.busiest) = (self.now, busiest);
        self.wake(id, self.routes[id].end());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::simulate::route::Way;
    use crate::units::Rank;

    /// When it begins, how long it takes alone, and its load on each link.
    type Planned = (i64, i64, Vec<f64>);

    fn ends(transfers: &[Planned]) -> Vec<i64> {
        let routes = Vec::from_iter(transfers.iter().map(|(.., loads)| {
            let loads = (0..).zip(loads).map(|(link, &load)| (LinkPlace::WithinHost(Rank(link), Way::Out), load));
            Route { latency_ns: 0.0, ns_per_byte: 1.0, loads: loads.filter(|&(_, load)| load > 0.0).collect() }
        }));
        let mut contention = Contention::new(routes.iter().enumerate());
        let begun = transfers.iter().enumerate();
        let mut ends = Vec::from_iter(begun.map(|(id, one)| contention.begin(id.into(), Nanos(one.0), one.1 as f64)));
        while let Some((id, end)) = contention.next_end() {
            assert_eq!(ends[usize::from(id)].replace(end), None);
        }
        ends.into_iter().map(|end| end.unwrap().0).collect()
    }

    #[test]
    fn transfers_share_a_link_only_while_both_move_and_only_if_it_is_full() {
        assert_eq!(ends(&[(0, 100, vec![1.0]), (40, 20, vec![1.0]), (500, 10, vec![1.0])]), [120, 80, 510]);
        assert_eq!(ends(&[(0, 100, vec![1.0, 0.0, 0.5]), (0, 100, vec![0.0, 1.0, 0.5])]), [100, 100]);
        assert_eq!(ends(&[(0, 100, vec![1.0, 0.0]), (0, 200, vec![0.5, 1.0])]), [150, 250]);
    }

    /// The rule itself, with every speed worked out anew at each change.
    fn plain_ends(transfers: &[Planned]) -> Vec<f64> {
        let mut left = Vec::from_iter(transfers.iter().map(|one| one.1 as f64));
        let (mut now, mut ends) = (0.0, vec![0.0; transfers.len()]);
        while left.iter().any(|&left| left > 1e-6) {
            let moving = Vec::from_iter((0..left.len()).filter(|&at| transfers[at].0 as f64 <= now && left[at] > 1e-6));
            let load = |link: usize| moving.iter().map(|&at| transfers[at].2[link]).sum::<f64>();
            let slowdown = |at: usize| (0..4).filter(|&link| transfers[at].2[link] > 0.0).map(load).fold(1.0, f64::max);
            let starts = transfers.iter().map(|one| one.0 as f64).filter(|&start| start > now);
            let next = moving.iter().map(|&at| now + left[at] * slowdown(at)).chain(starts).fold(f64::MAX, f64::min);
            moving.iter().for_each(|&at| (left[at], ends[at]) = (left[at] - (next - now) / slowdown(at), next));
            now = next;
        }
        ends
    }

    proptest! {
        #[test]
        fn following_only_what_changes_gives_the_ends_of_the_rule(
            transfers in prop::collection::vec((0..5i64, 1..5i64, prop::collection::vec(0..3u8, 4)), 1..12)
        ) {
            let transfers = Vec::from_iter(transfers.into_iter().map(|(start, length, halves)| {
                (start * 100_000, length * 100_000, halves.into_iter().map(|load| f64::from(load) / 2.0).collect())
            }));
            for (end, plain) in ends(&transfers).into_iter().zip(plain_ends(&transfers)) {
                prop_assert!((end as f64 - plain).abs() < 100.0, "{end}, not {plain}");
            }
        }
    }
}
