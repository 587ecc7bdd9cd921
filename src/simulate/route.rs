//! Which links an operation crosses, and how much of each it takes.

use std::collections::BTreeMap;

use super::network::{Leaf, Network, RankPort};
use crate::program::Injections;
use crate::sets::distinct;
use crate::units::{OpKind, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Way {
    Out,
    In,
}

/// One direction of something that transfers can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkPlace {
    WithinHost(Rank, Way),
    Rail { host: u32, rail: u32, way: Way },
    Uplink(Leaf, Way),
    SlowPair { from: u32, to: u32, rail: u32 },
}

/// With the network to itself. Bytes are those that the busiest member sends, or receives.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub latency_ns: f64,
    pub ns_per_byte: f64,
    /// The share of each link's bandwidth that it takes from others, up to 1.
    pub loads: Vec<(LinkPlace, f64)>,
}

impl Route {
    /// `ranks` are in ascending order, but those of a `Send` are its sender and its receiver.
    pub fn new(network: &Network, injections: &Injections, kind: OpKind, ranks: &[Rank]) -> Self {
        let members = Vec::from_iter(ranks.iter().map(|&rank| (rank, network.port_of(rank))));
        let hosts = Vec::from_iter(members.chunk_by(|a, b| a.1.host == b.1.host));
        let mut route = RouteBuilder { network, injections, is_between_hosts: hosts.len() > 1, times: Vec::new() };
        let doublings = ranks.len().next_power_of_two().ilog2();
        let steps = match kind {
            OpKind::AllReduce => 2 * doublings,
            OpKind::AllGather | OpKind::ReduceScatter => doublings,
            _ => 1,
        };
        match (kind, &members[..]) {
            (_, [_]) => {}
            (OpKind::Send, &[from, to]) => route.send(from, to),
            (OpKind::AllToAll, _) => route.all_to_all(&hosts),
            _ => route.ring(&hosts),
        }
        let within = Some(network.within_host).filter(|_| hosts.len() < members.len());
        let used = within.into_iter().chain(route.is_between_hosts.then_some(network.between_hosts));
        route.finish(f64::from(steps) * 1e3 * used.map(|link| link.latency_us).fold(0.0, f64::max))
    }
}

type PlacedRank = (Rank, RankPort);

struct RouteBuilder<'a> {
    network: &'a Network,
    injections: &'a Injections,
    is_between_hosts: bool,
    /// For how long a byte keeps each link busy. A link may come more than once.
    times: Vec<(LinkPlace, f64)>,
}

impl RouteBuilder<'_> {
    fn send(&mut self, from: PlacedRank, to: PlacedRank) {
        if self.is_between_hosts {
            return self.edge(from.1, to.1, 1.0);
        }
        self.within_host(from, Way::Out, 1.0);
        self.within_host(to, Way::In, 1.0);
    }

    /// Rings pass through the hosts in order, and each leaves a host by another member's rail.
    fn ring(&mut self, hosts: &[&[PlacedRank]]) {
        for (&here, &next) in hosts.iter().zip(hosts.iter().cycle().skip(1)) {
            for &member in here.iter().filter(|_| here.len() > 1) {
                [Way::Out, Way::In].into_iter().for_each(|way| self.within_host(member, way, 1.0));
            }
            let rings = if here.len() == next.len() { here.len() } else { here.len() * next.len() };
            for ring in (0..rings).filter(|_| hosts.len() > 1) {
                self.edge(here[ring * here.len() / rings].1, next[ring * next.len() / rings].1, 1.0 / rings as f64);
            }
        }
    }

    /// Every member sends each other one as much. Peers are counted, since pairs can be too many to list.
    fn all_to_all(&mut self, hosts: &[&[PlacedRank]]) {
        let mut on_leaves: BTreeMap<Leaf, usize> = BTreeMap::new();
        hosts.iter().copied().flatten().for_each(|(_, port)| *on_leaves.entry(port.leaf).or_default() += 1);
        let members: usize = on_leaves.values().sum();
        let share = |peers: usize| peers as f64 / (members - 1) as f64;
        let size_of = |host| hosts.iter().find(|members| members[0].1.host == host).map_or(0, |members| members.len());
        for (here, &(rank, port)) in hosts.iter().flat_map(|&here| here.iter().map(move |member| (here, member))) {
            let on_other_leaves = members - on_leaves[&port.leaf];
            let beyond_leaf = on_other_leaves - here.iter().filter(|(_, near)| near.leaf != port.leaf).count();
            for way in [Way::Out, Way::In] {
                self.within_host((rank, port), way, share(here.len() - 1));
                self.rail(port, way, share(members - here.len()));
                self.uplink(port, way, share(beyond_leaf));
            }
            let slow = self.network.slow_links.iter().filter(|link| link.from == Some(port.host));
            for peer in distinct(slow.filter_map(|link| link.to)) {
                self.slow_pair(port, peer, share(size_of(peer)));
            }
        }
    }

    /// `share` of the bytes go from one host to another.
    fn edge(&mut self, from: RankPort, to: RankPort, share: f64) {
        for (port, way) in [(from, Way::Out), (to, Way::In)] {
            self.rail(port, way, share);
            self.uplink(port, way, if from.leaf == to.leaf { 0.0 } else { share });
        }
        self.slow_pair(from, to.host, share);
    }

    fn within_host(&mut self, (rank, port): PlacedRank, way: Way, share: f64) {
        let left = if self.is_between_hosts { self.injections.bandwidth_share(port.host) } else { 1.0 };
        self.add(LinkPlace::WithinHost(rank, way), share, self.network.within_host.bandwidth_gb_s * left);
    }

    fn rail(&mut self, RankPort { host, rail, .. }: RankPort, way: Way, share: f64) {
        let [from, to] = [Way::Out, Way::In].map(|end| (end == way).then_some(host));
        let gb_s = self.network.slow_gb_s(from, to, rail).unwrap_or(self.network.between_hosts.bandwidth_gb_s);
        self.add(LinkPlace::Rail { host, rail, way }, share, gb_s * self.injections.bandwidth_share(host));
    }

    fn uplink(&mut self, port: RankPort, way: Way, share: f64) {
        self.add(LinkPlace::Uplink(port.leaf, way), share, self.network.uplink_gb_s(port.leaf));
    }

    fn slow_pair(&mut self, RankPort { host: from, rail, .. }: RankPort, to: u32, share: f64) {
        let gb_s = self.network.slow_gb_s(Some(from), Some(to), rail).unwrap_or(f64::INFINITY);
        self.add(LinkPlace::SlowPair { from, to, rail }, share, gb_s);
    }

    fn add(&mut self, link: LinkPlace, share: f64, gb_s: f64) {
        self.times.extend(Some((link, share / gb_s)).filter(|&(_, time)| time > 0.0));
    }

    fn finish(mut self, latency_ns: f64) -> Route {
        self.times.sort_by_key(|&(link, _)| link);
        let links = self.times.chunk_by(|a, b| a.0 == b.0);
        let mut loads = Vec::from_iter(links.map(|same| (same[0].0, same.iter().map(|(_, time)| time).sum::<f64>())));
        let ns_per_byte = loads.iter().map(|&(_, time)| time).fold(0.0, f64::max);
        // Links within a host cap a transfer between hosts, and are not shared with it. They are the faster by far, and
        // sharing them would put the most numerous operations in time order, which takes several times as long.
        loads.retain(|(link, _)| !(self.is_between_hosts && matches!(link, LinkPlace::WithinHost(..))));
        loads.iter_mut().for_each(|(_, load)| *load /= ns_per_byte);
        Route { latency_ns, ns_per_byte, loads }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::OpKind::{AllReduce, AllToAll, Send};

    /// Hosts of 8 ranks, with 450 GB/s within and 50 for each rail.
    fn gb_s(more: &str, faults: &[&str], kind: OpKind, ranks: impl IntoIterator<Item = u32>) -> f64 {
        let links = "within_host = { latency_us = 0, bandwidth_gb_s = 450 }\n\
                     between_hosts = { latency_us = 0, bandwidth_gb_s = 50 }\n";
        let network = toml::from_str(&format!("{links}{more}")).unwrap();
        let faults = Injections(faults.iter().map(|fault| fault.parse().unwrap()).collect());
        let route = Route::new(&network, &faults, kind, &Vec::from_iter(ranks.into_iter().map(Rank)));
        (1e6 / route.ns_per_byte).round() / 1e6
    }

    #[test]
    fn rings_add_up_the_rails_of_a_host_and_an_all_to_all_does_not() {
        assert_eq!([AllReduce, AllToAll].map(|kind| gb_s("", &[], kind, 0..16)), [8.0 * 50.0, 50.0 * 15.0 / 8.0]);
        assert_eq!([AllReduce, AllToAll].map(|kind| gb_s("", &[], kind, 0..9)), [50.0, 50.0]);
        assert_eq!(gb_s("ranks_per_node = 16", &[], AllReduce, 0..32), 450.0);
        assert_eq!([AllReduce, AllToAll].map(|kind| gb_s("rails = 2", &[], kind, 0..16)), [100.0, 100.0 * 15.0 / 64.0]);
        assert_eq!(gb_s("rails = 2", &[], Send, [0, 8]), 50.0);
    }

    #[test]
    fn a_slow_host_slows_only_traffic_that_enters_or_leaves_it() {
        let slowed = |ranks| gb_s("", &["host=1,bandwidth=0.5"], Send, ranks);
        assert_eq!([[8, 15], [0, 16], [0, 8], [15, 16]].map(slowed), [450.0, 50.0, 25.0, 25.0]);
    }

    #[test]
    fn a_ring_crosses_an_uplink_once_and_an_all_to_all_with_most_of_its_bytes() {
        let switches = "ranks_per_node = 1\nswitches = { hosts = 4, uplink_gb_s = 40 }";
        assert_eq!([0..4, 0..8].map(|ranks| gb_s(switches, &[], AllReduce, ranks)), [50.0, 40.0]);
        // Each of 4 hosts sends four sevenths across.
        assert_eq!(gb_s(switches, &[], AllToAll, 0..8), 40.0 * 7.0 / 16.0);
        // With hosts 0 and 2 on a switch of their own, the ring leaves each switch twice.
        let listed = switches.replace(" }", ", except = [{ hosts = [0, 2], uplink_gb_s = 30 }] }");
        assert_eq!(gb_s(&listed, &[], AllReduce, 0..4), 15.0);
    }

    #[test]
    fn with_a_leaf_for_each_rail_only_traffic_between_rails_goes_up() {
        let switches = "switches = { hosts = 32, uplink_gb_s = 80, per_rail = true }";
        assert_eq!([[0, 8], [0, 9], [0, 256]].map(|ranks| gb_s(switches, &[], Send, ranks)), [50.0, 10.0, 10.0]);
        assert_eq!(gb_s(switches, &[], AllReduce, 0..16), 400.0);
        // A rail's two ranks each send 7 of 15 parts to other rails of the other host.
        assert_eq!(gb_s(switches, &[], AllToAll, 0..16), 10.714286);
    }

    #[test]
    fn slow_links_have_a_direction_a_rail_and_a_peer() {
        let slow =
            "slow_links = [{ from = 1, rails = [2], bandwidth_gb_s = 5 }, { from = 2, to = 0, bandwidth_gb_s = 7 }]";
        let sends = [[10, 2], [2, 10], [9, 1], [16, 0], [0, 16], [16, 8]];
        assert_eq!(sends.map(|ranks| gb_s(slow, &[], Send, ranks)), [5.0, 50.0, 50.0, 7.0, 50.0, 50.0]);
        assert_eq!([AllReduce, AllToAll].map(|kind| gb_s(slow, &[], kind, [0, 8, 16])), [7.0, 14.0]);
    }
}
