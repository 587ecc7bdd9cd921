//! The pairs of one rail: which are slow, and which hosts' sending or receiving explains them.

use std::collections::BTreeMap;

use super::flows::{Fabric, Flow, FlowSpeed, HostFlow, IN, OUT};
use super::rounds::HostPairs;
use super::thresholds::*;
use crate::ids::{HostId, TiVec, ti_vec};
use crate::stats::{QuantileMethod, median, quantile_by};

/// The best of its measurements.
#[derive(Clone, Copy)]
pub struct MeasuredPair {
    pub speed: FlowSpeed,
    pub times_alone: u32,
}

pub struct RailPairs {
    pub number: u32,
    /// By sender and receiver.
    pub pairs: BTreeMap<[HostId; 2], MeasuredPair>,
    /// The most that each host has sent, and has received.
    pub best: TiVec<HostId, [f64; 2]>,
}

/// What a healthy pair reaches.
#[derive(Clone, Copy)]
pub struct Standard {
    pub gb_s: f64,
    /// Anything under this share of what it should reach is slow.
    pub share: f64,
}

impl Standard {
    pub fn least_gb_s(self) -> f64 {
        self.share * self.gb_s
    }

    pub fn is_slow(self, gb_s: f64) -> bool {
        gb_s < self.least_gb_s()
    }
}

impl RailPairs {
    pub fn new(number: u32, hosts: usize) -> Self {
        Self { number, pairs: BTreeMap::new(), best: ti_vec![[0.0; 2]; hosts] }
    }

    pub fn measure(&mut self, fabric: &mut dyn Fabric, round: &[[HostId; 2]]) -> Option<Vec<HostFlow>> {
        let flows = Vec::from_iter(round.iter().map(|&[from, to]| Flow { from, to, rail: self.number }));
        let speeds = flows.iter().zip(fabric.run(&flows)?);
        Some(Vec::from_iter(speeds.map(|(&Flow { from, to, .. }, speed)| {
            let known = self.pairs.entry([from, to]).or_insert(MeasuredPair { speed, times_alone: 0 });
            known.speed =
                FlowSpeed { gb_s: known.speed.gb_s.max(speed.gb_s), latency: known.speed.latency.min(speed.latency) };
            known.times_alone += u32::from(round.len() == 1);
            self.best[from][OUT] = self.best[from][OUT].max(speed.gb_s);
            self.best[to][IN] = self.best[to][IN].max(speed.gb_s);
            HostFlow { from, to, gb_s: speed.gb_s }
        })))
    }

    /// It goes by each host's best, since most pairs may cross a slow uplink or meet a slow host.
    pub fn standard(&self) -> Standard {
        let mut bests = Vec::from_iter(self.best.iter().map(|best| best[OUT].max(best[IN])).filter(|&best| best > 0.0));
        let best = quantile_by(QuantileMethod::Higher, &mut bests, 0.5).unwrap_or(0.0);
        let noise = median(bests.iter().map(|own| (own / best - 1.0).abs())).unwrap_or(0.0);
        let share = MIN_HEALTHY_SHARE.min(1.0 - NOISE_MARGIN * noise);
        let speeds = self.pairs.values().map(|pair| pair.speed.gb_s).filter(|&gb_s| gb_s >= share * best);
        Standard { gb_s: median(speeds).unwrap_or(best), share }
    }

    /// Measures the pairs that fell short of the standard, or of `expected`, one at a time. Where there are too many,
    /// those come first whose hosts are not known to be fast, and have had the fewest turns.
    pub fn measure_suspects_alone(&mut self, fabric: &mut dyn Fabric, expected: f64) -> Option<()> {
        let standard = self.standard();
        let bar = expected.max(standard.least_gb_s());
        let suspects = self.pairs.iter().filter(|(_, pair)| pair.speed.gb_s < bar && pair.times_alone == 0);
        let mut suspects = Vec::from_iter(suspects.map(|(&hosts, pair)| (pair.speed.gb_s, hosts)));
        suspects.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut turns: TiVec<HostId, [u32; 2]> = ti_vec![[0; 2]; self.best.len()];
        for _ in 0..suspects.len().min(MAX_ALONE_PER_HOST * self.best.len()).min(MAX_ALONE) {
            let urgency = |&place: &usize| {
                let [from, to] = suspects[place].1;
                let side = |host: HostId, way: usize| (!standard.is_slow(self.best[host][way]), turns[host][way]);
                side(from, OUT).min(side(to, IN))
            };
            let (_, [from, to]) = suspects.remove((0..suspects.len()).min_by_key(urgency)?);
            self.measure(fabric, &[[from, to]])?;
            (turns[from][OUT], turns[to][IN]) = (turns[from][OUT] + 1, turns[to][IN] + 1);
        }
        Some(())
    }

    /// Those under `bar`: which were also measured alone, or which were not.
    pub fn slower_than(&self, bar: f64, alone: bool) -> HostPairs {
        let slow = self.pairs.iter().filter(|(_, pair)| pair.speed.gb_s < bar && (pair.times_alone > 0) == alone);
        slow.map(|(&hosts, _)| hosts).collect()
    }

    /// What each host has reached with two peers. One reading can be high, where a link allows a burst.
    fn second_best(&self) -> TiVec<HostId, [f64; 2]> {
        let mut best_two: TiVec<HostId, [[f64; 2]; 2]> = ti_vec![[[0.0; 2]; 2]; self.best.len()];
        for (hosts, MeasuredPair { speed, .. }) in &self.pairs {
            for way in [OUT, IN] {
                let [first, second] = &mut best_two[hosts[way]][way];
                (*first, *second) = (first.max(speed.gb_s), second.max(first.min(speed.gb_s)));
            }
        }
        best_two.into_iter().map(|ways| ways.map(|[_, second]| second)).collect()
    }

    /// Each host and direction that is slow with every peer, and its usual speed. They are taken in order of how many
    /// slow pairs they explain, and those pairs are removed from `slow`.
    pub fn slow_hosts(&self, standard: Standard, slow: &mut HostPairs) -> BTreeMap<(HostId, usize), f64> {
        let (mut found, speed) = (BTreeMap::new(), |pair: &[HostId; 2]| self.pairs[pair].speed.gb_s);
        let second_best = self.second_best();
        let explains = |(host, way): (HostId, usize), pair: &[HostId; 2]| {
            pair[way] == host
                && standard.is_slow(self.best[host][way])
                && speed(pair) >= standard.share * second_best[host][way]
        };
        loop {
            let mut explained: BTreeMap<(HostId, usize), Vec<f64>> = BTreeMap::new();
            for pair in slow.iter() {
                let sides = [(pair[OUT], OUT), (pair[IN], IN)].into_iter().filter(|&side| explains(side, pair));
                sides.for_each(|side| explained.entry(side).or_default().push(speed(pair)));
            }
            let is_borne_out = |&((host, way), ref speeds): &((HostId, usize), Vec<f64>)| {
                speeds.len() >= MIN_PAIRS_FOR_HOST || found.contains_key(&(host, 1 - way))
            };
            let Some((side, speeds)) =
                explained.into_iter().filter(is_borne_out).max_by_key(|(_, speeds)| speeds.len())
            else {
                return found;
            };
            slow.retain(|pair| !explains(side, pair));
            found.extend(median(speeds).map(|gb_s| (side, gb_s)));
        }
    }
}
