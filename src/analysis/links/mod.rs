//! Finds the groups whose transfers are slower than those of like groups, and the hosts they share.
//!
//! The last member to arrive waits for nobody, so a collective's shortest member is its transfer
//! time. That takes no clock but the member's own, and no straggler lengthens it.

mod hosts;

use std::collections::{BTreeMap, BTreeSet};

use super::sweep::Collective;
use crate::stats::{keep_sampling, quantile, quantile_of};
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

/// Slower by less than this factor, or by less than this time, is ordinary variation.
const SLOW: f64 = 1.25;
const SHORTEST_LOSS: Nanos = Nanos::micros(20);
const AS_OFTEN: f64 = 1.3;
const FEWEST: usize = 5;
const SAMPLED: usize = 128;
/// Messages whose sizes keep changing have no like ones.
const MOST_SIZES: usize = 32;

#[derive(Clone)]
struct Samples {
    name: u32,
    bytes: Option<u64>,
    seen: usize,
    during: Span,
    /// How far apart the members ended, in all.
    spread: Nanos,
    times: Vec<Nanos>,
}

pub struct Transfers {
    groups: Vec<Vec<Samples>>,
    is_pair: Vec<bool>,
    random: fastrand::Rng,
}

#[derive(Clone, Copy, Debug)]
pub struct SlowGroup {
    pub group: usize,
    /// Its transfers' time over that of like groups.
    pub factor: f64,
}

#[derive(Default)]
pub struct Links {
    /// The slowest first.
    pub slow_groups: Vec<SlowGroup>,
    /// Sets of hosts that each explain some of the slow groups. The groups do not tell the hosts of one set apart.
    pub slow_hosts: Vec<Vec<String>>,
}

impl Links {
    /// For each of `count` groups, its factor if it is slow.
    pub fn factors(&self, count: usize) -> Vec<Option<f64>> {
        let mut factors = vec![None; count];
        self.slow_groups.iter().for_each(|slow| factors[slow.group] = Some(slow.factor));
        factors
    }
}

/// One group's transfers of one kind and size.
#[derive(Clone)]
struct Entry {
    group: usize,
    bytes: u64,
    /// The lower quartile and the median.
    times: [Nanos; 2],
    /// The mean time from one to the next.
    period: f64,
    /// How far apart members end, on average. A transfer's time is known no better.
    spread: Nanos,
}

/// What like groups have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    name: u32,
    ranks: usize,
    hosts: usize,
    has_sizes: bool,
    /// Where sizes are not recorded, only ranks that do the same work are known to send the same.
    peers: Option<usize>,
}

/// Like groups: each with its factor, if it is slow.
type Comparison = Vec<(usize, Option<f64>)>;

impl Transfers {
    pub fn new(timeline: &Timeline) -> Self {
        let groups = timeline.groups.len();
        Self { groups: vec![Vec::new(); groups], is_pair: vec![false; groups], random: fastrand::Rng::with_seed(0) }
    }

    pub fn add(&mut self, timeline: &Timeline, collective: &Collective<'_>) {
        let (name, bytes) = (collective.op.name, collective.op.bytes);
        // A buffered send is over before its data has moved; the receive is not.
        let time = match collective.op.kind.is_one_way() {
            true => collective.latest.span.length(),
            false => collective.shortest(),
        };
        let ends =
            collective.members.iter().map(|member| member.span.end).filter(|&end| end >= collective.latest.span.start);
        let spread = ends.clone().max().unwrap_or_default() - ends.min().unwrap_or_default();
        self.is_pair[collective.group as usize] |= collective.is_pair(timeline);
        let kinds = &mut self.groups[collective.group as usize];
        let Some(at) = kinds.iter().position(|kind| (kind.name, kind.bytes) == (name, bytes)) else {
            kinds.extend((kinds.len() < MOST_SIZES).then(|| Samples {
                name,
                bytes,
                seen: 1,
                during: collective.latest.span,
                spread,
                times: vec![time],
            }));
            return;
        };
        let samples = &mut kinds[at];
        samples.seen += 1;
        samples.spread += spread;
        samples.during = samples.during.union(collective.latest.span);
        keep_sampling(&mut samples.times, SAMPLED, time, samples.seen, &mut self.random);
    }

    /// Sets of like groups' entries: those that are surely alike, and those that are if all stages send the same.
    fn alike(mut self, timeline: &Timeline, peers: &[usize], hosts: &[BTreeSet<usize>]) -> [Vec<Vec<Entry>>; 2] {
        let members = timeline.group_tracks();
        let (mut sure, mut across_stages) =
            (BTreeMap::<Likeness, Vec<Entry>>::new(), BTreeMap::<Likeness, Vec<Entry>>::new());
        // Within a host, MPI calls take as long as the scheduler makes them.
        let uses_links = |group: usize| {
            hosts[group].len() > 1 || members[group].iter().all(|&track| timeline.tracks[track].records_compute())
        };
        for (group, kinds) in self.groups.iter_mut().enumerate().filter(|(group, _)| uses_links(*group)) {
            for Samples { name, bytes, times, seen, during, spread } in
                kinds.iter_mut().filter(|kind| kind.times.len() >= FEWEST)
            {
                let times = [0.25, 0.5].map(|q| quantile(times, q).unwrap_or_default());
                let period = during.length().as_f64() / *seen as f64;
                let entry = || Entry {
                    group,
                    bytes: bytes.unwrap_or(0).max(1),
                    times,
                    period,
                    spread: spread.scaled(1.0 / *seen as f64),
                };
                let ranks = timeline.groups[group].ranks.len();
                let mut like =
                    Likeness { name: *name, ranks, hosts: hosts[group].len(), has_sizes: bytes.is_some(), peers: None };
                if bytes.is_none() && !self.is_pair[group] {
                    across_stages.entry(like).or_default().push(entry());
                    like.peers = Some(peers[members[group][0]]);
                }
                sure.entry(like).or_default().push(entry());
            }
        }
        // Without sizes, groups are alike only if they play one part: as often, and each with ranks of its own.
        let by_part = |(like, mut entries): (Likeness, Vec<Entry>)| {
            entries.sort_by(|a, b| a.period.total_cmp(&b.period));
            let is_one_part = |part: &&[Entry]| {
                let mut seen = BTreeSet::new();
                let mut tracks =
                    part.iter().filter(|entry| !self.is_pair[entry.group]).flat_map(|entry| &members[entry.group]);
                like.has_sizes || tracks.all(|track| seen.insert(track))
            };
            let parts = entries.chunk_by(|a, b| like.has_sizes || b.period <= AS_OFTEN * a.period);
            parts.filter(is_one_part).map(<[Entry]>::to_vec).collect::<Vec<_>>()
        };
        [sure, across_stages].map(|sets| sets.into_iter().flat_map(by_part).collect())
    }

    /// `peers` says, for each track, which set of ranks it does the same work as.
    pub fn judge(self, timeline: &Timeline, peers: &[usize]) -> Links {
        let host_of = timeline.hosts();
        let hosts_of = |tracks: Vec<usize>| tracks.into_iter().map(|track| host_of[track]).collect();
        let hosts: Vec<BTreeSet<usize>> = timeline.group_tracks().into_iter().map(hosts_of).collect();
        let [sure, across_stages] = self.alike(timeline, peers, &hosts);
        let has_slow = |comparison: &Comparison| comparison.iter().any(|(_, factor)| factor.is_some());
        let mut comparisons: Vec<Comparison> = sure.iter().map(|entries| compare(entries)).filter(has_slow).collect();
        // Another stage may simply send more, so that counts only where it bears out a sure finding.
        let suspects = hosts::suspects(&comparisons, &hosts);
        let is_borne_out = |comparison: &Comparison| {
            let explains =
                |host| comparison.iter().all(|(group, factor)| factor.is_some() == hosts[*group].contains(host));
            has_slow(comparison) && suspects.keys().any(explains)
        };
        comparisons.extend(across_stages.iter().map(|entries| compare(entries)).filter(is_borne_out));

        let mut factors: BTreeMap<usize, f64> = BTreeMap::new();
        for (group, factor) in comparisons.iter().flatten().filter_map(|&(group, factor)| Some((group, factor?))) {
            factors.entry(group).and_modify(|worst| *worst = worst.max(factor)).or_insert(factor);
        }
        let mut slow_groups: Vec<SlowGroup> =
            factors.into_iter().map(|(group, factor)| SlowGroup { group, factor }).collect();
        slow_groups.sort_by(|a, b| b.factor.total_cmp(&a.factor));
        let name = |host: usize| timeline.tracks[host].host.clone();
        let named = hosts::fewest(hosts::suspects(&comparisons, &hosts))
            .into_iter()
            .map(|set| set.into_iter().filter_map(name).collect());
        Links { slow_groups, slow_hosts: named.filter(|set: &Vec<String>| !set.is_empty()).collect() }
    }
}

/// Links fail and do not speed up, so the fast groups say what healthy is.
fn compare(entries: &[Entry]) -> Comparison {
    let mut by_size: BTreeMap<u64, Vec<&Entry>> = BTreeMap::new();
    entries.iter().for_each(|entry| by_size.entry(entry.bytes).or_default().push(entry));
    let healthy = |(&bytes, like): (&u64, &Vec<&Entry>)| {
        (bytes, [0, 1].map(|q| quantile_of(like.iter().map(|entry| entry.times[q]), 0.125).unwrap_or_default()))
    };
    let healthy: BTreeMap<u64, [Nanos; 2]> = by_size.iter().map(healthy).collect();
    let mut judged: BTreeMap<usize, Option<f64>> = BTreeMap::new();
    for entry in entries {
        // A message of a like size takes no longer than a larger one, nor more than in proportion to a smaller.
        let others = |bytes: &u64| by_size[bytes].iter().any(|other| other.group != entry.group);
        let like =
            healthy.range(entry.bytes.div_ceil(2)..=entry.bytes.saturating_mul(2)).filter(|(bytes, _)| others(bytes));
        let allowed =
            like.map(|(&bytes, times)| times.map(|time| time.scaled((entry.bytes as f64 / bytes as f64).max(1.0))));
        let Some(allowed) = allowed.min() else { continue };
        let is_slow = entry
            .times
            .iter()
            .zip(allowed)
            .all(|(&time, allowed)| time > allowed.scaled(SLOW).max(allowed + SHORTEST_LOSS.max(entry.spread)));
        let factor = judged.entry(entry.group).or_default();
        if is_slow {
            *factor = Some(factor.unwrap_or(0.0).max(entry.times[1].as_f64() / allowed[1].as_f64().max(1.0)));
        }
    }
    judged.into_iter().collect()
}
