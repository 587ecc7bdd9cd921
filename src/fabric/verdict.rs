//! From the measurements to faults, and to what is still in doubt.

use std::collections::BTreeMap;

use super::flows::{HostFlow, IN, OUT, SurveyRequest};
use super::host_list;
use super::pairs::RailPairs;
use super::rounds::HostPairs;
use super::thresholds::{MIN_HEALTHY_SHARE, MIN_HOSTS, MIN_USEFUL_SHARE};
use super::uplinks::{SharedUplink, Uplinks};
use crate::ids::HostId;
use crate::sets::distinct;
use crate::stats::{mean, median};
use crate::text::{counted, figure};
use crate::trace::network::{FaultKind, NetworkFault, NetworkSummary, NetworkVerdict, PairSpeed, UplinkSpeed};
use crate::trace::{Warning, WarningKind};

pub struct Surveyed<'a> {
    pub request: &'a SurveyRequest,
    /// At least one, and each has pairs.
    pub rails: &'a [RailPairs],
    pub load: &'a [Vec<HostFlow>],
    pub uplinks: &'a Uplinks,
    pub host_gb_s: Option<f64>,
}

/// The speed of each host and direction that is slow, and the slow pairs that neither those nor an uplink explain.
pub fn explain(rail: &RailPairs, uplinks: &Uplinks) -> (BTreeMap<(HostId, usize), f64>, HostPairs) {
    let standard = rail.standard();
    let mut slow = rail.slower_than(standard.least_gb_s(), true);
    slow.retain(|&pair| !uplinks.explain(pair, rail.pairs[&pair].speed.gb_s));
    (rail.slow_hosts(standard, &mut slow), slow)
}

pub fn of(surveyed: &Surveyed<'_>) -> (NetworkSummary, Vec<Warning>) {
    let Surveyed { rails, load, uplinks, .. } = *surveyed;
    let mut faults: Vec<NetworkFault> = Vec::new();
    for fault in rails.iter().flat_map(|rail| surveyed.faults_on(rail)).chain(surveyed.slow_uplinks()) {
        match faults.iter_mut().find(|known| (known.kind, &known.hosts) == (fault.kind, &fault.hosts)) {
            Some(known) => {
                (known.gb_s, known.rails) =
                    (known.gb_s.min(fault.gb_s), distinct(known.rails.iter().copied().chain(fault.rails)))
            }
            None => faults.push(fault),
        }
    }
    faults.extend(surveyed.below_expected(&faults));
    faults.sort_by_key(|fault| fault.kind);
    let doubts = surveyed.doubts();
    let verdict = match (faults.is_empty(), doubts.is_empty()) {
        (false, _) => NetworkVerdict::Faulty,
        (true, false) => NetworkVerdict::Undecided,
        (true, true) => NetworkVerdict::Healthy,
    };
    let summary = NetworkSummary {
        verdict,
        drain: drain_list(&faults),
        faults,
        usual_gb_s: median(rails.iter().map(|rail| rail.standard().gb_s)),
        host_gb_s: surveyed.host_gb_s,
        pairs: pair_speeds(surveyed.request, rails),
        load_gb_s: load.iter().map(|round| mean(round.iter().map(|flow| flow.gb_s))).collect(),
        uplinks: uplinks.all.iter().filter_map(|uplink| surveyed.bottleneck(uplink)).collect(),
        sweep: Vec::new(),
    };
    let warnings = doubts.into_iter().chain(surveyed.notes()).map(|why| WarningKind::TooLittleEvidence.saying(why));
    (summary, warnings.collect())
}

pub fn pair_speeds(request: &SurveyRequest, rails: &[RailPairs]) -> Vec<PairSpeed> {
    let pairs = rails.iter().flat_map(|rail| rail.pairs.iter().map(|pair| (rail.number, pair)));
    Vec::from_iter(pairs.map(|(rail, (hosts, pair))| {
        let [from, to] = hosts.map(|host| request.hosts[host].0.clone());
        PairSpeed { from, to, rail, gb_s: pair.speed.gb_s, latency_ns: pair.speed.latency, alone: pair.times_alone > 0 }
    }))
}

/// A slow pair shows neither of its hosts to be at fault, and nor does a cluster that is slow all over.
pub fn drain_list(faults: &[NetworkFault]) -> String {
    let faults = faults.iter().filter(|fault| !matches!(fault.kind, FaultKind::Pair | FaultKind::BelowExpected));
    host_list::compress(faults.flat_map(|fault| &fault.hosts).map(|host| host_list::short_name(host)))
}

fn either_side(UplinkSpeed { hosts, gb_s, oversubscription }: &UplinkSpeed) -> String {
    format!(
        "between {} and the rest, all hosts together reach {} GB/s, which is oversubscribed {oversubscription:.1} to 1. \
         That may be the design, or either side's uplink may be slow. Add hosts of a third switch to tell",
        host_list::compress(hosts.iter().map(String::as_str)),
        figure(*gb_s)
    )
}

impl Surveyed<'_> {
    fn names(&self, hosts: impl IntoIterator<Item = HostId>) -> Vec<String> {
        distinct(hosts.into_iter().map(|host| self.request.hosts[host].0.clone()))
    }

    fn faults_on(&self, rail: &RailPairs) -> Vec<NetworkFault> {
        let ((hosts, pairs), expected_gb_s) = (explain(rail, self.uplinks), Some(rail.standard().gb_s));
        let fault = |kind, hosts: &[HostId], gb_s| NetworkFault {
            kind,
            hosts: self.names(hosts.iter().copied()),
            rails: vec![rail.number],
            gb_s,
            expected_gb_s,
        };
        let of_hosts = hosts.iter().map(|(&(host, way), &gb_s)| match way {
            _ if hosts.contains_key(&(host, 1 - way)) => fault(FaultKind::Host, &[host], gb_s),
            OUT => fault(FaultKind::HostSend, &[host], gb_s),
            _ => fault(FaultKind::HostReceive, &[host], gb_s),
        });
        of_hosts.chain(pairs.iter().map(|pair| fault(FaultKind::Pair, pair, rail.pairs[pair].speed.gb_s))).collect()
    }

    fn slow_uplinks(&self) -> impl Iterator<Item = NetworkFault> {
        let ways = self.uplinks.all.iter_enumerated().flat_map(|(id, uplink)| [(id, uplink, OUT), (id, uplink, IN)]);
        ways.filter_map(|(id, uplink, way)| {
            let (expected_gb_s, hosts) =
                (Some(self.uplinks.shortfall(id, way)?), self.names(uplink.hosts.iter().copied()));
            Some(NetworkFault {
                kind: FaultKind::Uplink,
                hosts,
                rails: Vec::new(),
                gb_s: uplink.carried[way],
                expected_gb_s,
            })
        })
    }

    fn bottleneck(&self, uplink: &SharedUplink) -> Option<UplinkSpeed> {
        let ways = [OUT, IN].into_iter().filter(|&way| self.uplinks.is_bottleneck(uplink, way));
        let way = ways.min_by(|&a, &b| uplink.carried[a].total_cmp(&uplink.carried[b]))?;
        let (gb_s, hosts) = (uplink.carried[way], self.names(uplink.hosts.iter().copied()));
        Some(UplinkSpeed { hosts, gb_s, oversubscription: uplink.ports[way] / gb_s })
    }

    /// Of the pairs that no other fault accounts for.
    fn below_expected(&self, faults: &[NetworkFault]) -> Option<NetworkFault> {
        let (expected, mut hosts, mut speeds) = (self.request.expected_gb_s?, Vec::new(), Vec::new());
        for rail in self.rails {
            let standard = rail.standard();
            let is_accounted = |pair: &[HostId; 2]| {
                let is_in =
                    |fault: &NetworkFault| pair.iter().any(|&host| fault.hosts.contains(&self.request.hosts[host].0));
                standard.is_slow(rail.pairs[pair].speed.gb_s) && faults.iter().any(is_in)
            };
            let mut slow =
                Vec::from_iter(rail.slower_than(expected, true).into_iter().filter(|pair| !is_accounted(pair)));
            speeds.extend(slow.iter().map(|pair| rail.pairs[pair].speed.gb_s));
            slow.extend(rail.slower_than(expected, false).into_iter().filter(|_| standard.gb_s < expected));
            hosts.extend(slow.concat());
        }
        let (gb_s, hosts) = (median(speeds)?, self.names(hosts));
        Some(NetworkFault {
            kind: FaultKind::BelowExpected,
            hosts,
            rails: Vec::new(),
            gb_s,
            expected_gb_s: Some(expected),
        })
    }

    /// Why no fault would not mean health.
    fn doubts(&self) -> Vec<String> {
        let (mut doubts, usual) = (Vec::new(), self.rails[0].standard());
        if self.request.hosts.len() < MIN_HOSTS && self.request.expected_gb_s.is_none() {
            doubts.push("two hosts cannot be held against others. Add hosts, or give --expect-gb-s".to_owned());
        }
        if self.rails.iter().any(|rail| rail.standard().share < MIN_USEFUL_SHARE) {
            doubts.push(
                "hosts differ so much that a link at half speed could pass. Check hosts of one kind together, with no \
                 other job on them, or raise --seconds"
                    .to_owned(),
            );
        }
        doubts.extend(self.between_two_switches().filter(|one| usual.is_slow(one.gb_s)).map(|one| either_side(&one)));
        doubts
    }

    fn between_two_switches(&self) -> Option<UplinkSpeed> {
        self.uplinks.all.iter().find_map(|uplink| self.bottleneck(uplink)).filter(|_| self.uplinks.all.len() == 2)
    }

    fn notes(&self) -> Vec<String> {
        let standards = Vec::from_iter(self.rails.iter().map(RailPairs::standard));
        let best = standards.iter().map(|standard| standard.gb_s).fold(0.0, f64::max);
        let slower = self.rails.iter().zip(&standards).filter(|(_, standard)| standard.gb_s < MIN_HEALTHY_SHARE * best);
        let mut notes = Vec::from_iter(slower.map(|(rail, standard)| {
            let (number, own, best) = (rail.number, figure(standard.gb_s), figure(best));
            format!("rail {number} reaches {own} GB/s on most hosts, and another rail {best}. Check its switch, and how ranks are bound")
        }));
        notes.extend(
            self.between_two_switches().filter(|one| !standards[0].is_slow(one.gb_s)).map(|one| either_side(&one)),
        );
        let untried =
            self.rails.iter().zip(&standards).map(|(rail, own)| rail.slower_than(own.least_gb_s(), false).len());
        notes.extend(Some(untried.sum::<usize>()).filter(|&count| count > 0).map(|count| {
            format!(
                "{} fell short beside others and had no turn alone, so a fault of just one pair could be missed. \
                 Check fewer hosts at a time",
                counted(count, "pair")
            )
        }));
        notes
    }
}
