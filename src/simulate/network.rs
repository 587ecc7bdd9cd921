//! The network model of `--network`: one latency and bandwidth within a host, and another between hosts.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::model::{NetworkModel, NetworkNoise, TransferTime};
use crate::program::Injections;
use crate::units::{Nanos, OpKind, Rank};
use crate::workload::catalog::{self, Entry};

/// The contents of a network file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    #[serde(default)]
    pub name: String,
    /// Where the figures come from.
    #[serde(default)]
    pub source: String,
    #[serde(default = "usual_ranks_per_node", alias = "ranks_per_host")]
    pub ranks_per_node: u32,
    pub within_host: Link,
    pub between_hosts: Link,
    #[serde(default)]
    pub noise: NetworkNoise,
}

fn usual_ranks_per_node() -> u32 {
    8
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub latency_us: f64,
    /// For one rank, in each direction. May be infinite.
    pub bandwidth_gb_s: f64,
}

/// What the network offers one set of ranks. Bandwidths are for one rank, in GB/s.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Route {
    latency_us: f64,
    /// For data that is passed around rings, each of which can leave a host by another member's port.
    ring_gb_s: f64,
    /// For data that goes straight to its receiver.
    direct_gb_s: f64,
}

impl Route {
    const IDEAL: Self = Self::over(Link { latency_us: 0.0, bandwidth_gb_s: f64::INFINITY });

    const fn over(link: Link) -> Self {
        Self { latency_us: link.latency_us, ring_gb_s: link.bandwidth_gb_s, direct_gb_s: link.bandwidth_gb_s }
    }

    /// `bytes` is what the busiest member sends, or receives.
    fn time(self, kind: OpKind, members: u32, bytes: u64) -> Nanos {
        let doublings = members.next_power_of_two().ilog2();
        let (steps, gb_s) = match kind {
            OpKind::AllReduce => (2 * doublings, self.ring_gb_s),
            OpKind::AllGather | OpKind::ReduceScatter => (doublings, self.ring_gb_s),
            _ => (1, self.direct_gb_s),
        };
        Nanos::from_f64(f64::from(steps) * self.latency_us * 1e3 + bytes as f64 / gb_s)
    }
}

impl Network {
    pub const DEFAULT: &str = "h100-ndr";

    /// The network as a job that uses `library` finds it. Line rates are the same for all.
    pub fn for_library(self, _library: &str) -> Self {
        self
    }

    fn host_of(&self, rank: Rank) -> u32 {
        rank.0 / self.ranks_per_node
    }

    /// With the figure for a whole host, which is the one that a run on several hosts shows.
    pub fn describe_links(&self) -> String {
        let (within, each) = (self.within_host.bandwidth_gb_s, self.between_hosts.bandwidth_gb_s);
        let whole = each * f64::from(self.ranks_per_node);
        let [within, each, whole] = [within, each, whole].map(|gb_s| (gb_s * 1e6).round() / 1e6);
        format!("{within} GB/s within a host; between hosts {each} GB/s for each rank, so {whole} for a full host")
    }

    /// `ranks` are in ascending order.
    fn route(&self, ranks: &[Rank], injections: &Injections) -> Route {
        let (within, between) = (self.within_host, self.between_hosts);
        let on_hosts: Vec<&[Rank]> = ranks.chunk_by(|&a, &b| self.host_of(a) == self.host_of(b)).collect();
        if on_hosts.len() < 2 {
            return Route::over(within);
        }
        let peers = ranks.len() as f64 - 1.0;
        let (mut route, mut share) = (Route { latency_us: between.latency_us, ..Route::IDEAL }, 1.0_f64);
        for members in on_hosts {
            let near = members.len() as f64 - 1.0;
            route.ring_gb_s = route.ring_gb_s.min(between.bandwidth_gb_s * (near + 1.0));
            route.direct_gb_s = route.direct_gb_s.min(between.bandwidth_gb_s * peers / (peers - near));
            if members.len() > 1 {
                route.latency_us = route.latency_us.max(within.latency_us);
                route.ring_gb_s = route.ring_gb_s.min(within.bandwidth_gb_s);
                route.direct_gb_s = route.direct_gb_s.min(within.bandwidth_gb_s * peers / near);
            }
            share = share.min(injections.bandwidth_share(self.host_of(members[0])));
        }
        Route { ring_gb_s: route.ring_gb_s * share, direct_gb_s: route.direct_gb_s * share, ..route }
    }

    fn check(&self) -> Result<()> {
        let Self { within_host, between_hosts, noise, .. } = self;
        let figures = [
            ("ranks_per_node", f64::from(self.ranks_per_node), 1.0, f64::INFINITY),
            ("within_host.latency_us", within_host.latency_us, 0.0, 1e6),
            ("within_host.bandwidth_gb_s", within_host.bandwidth_gb_s, 1e-6, f64::INFINITY),
            ("between_hosts.latency_us", between_hosts.latency_us, 0.0, 1e6),
            ("between_hosts.bandwidth_gb_s", between_hosts.bandwidth_gb_s, 1e-6, f64::INFINITY),
            ("noise.compute", noise.compute, 0.0, 1.0),
            ("noise.transfer", noise.transfer, 0.0, 1.0),
            ("noise.end_spread_us", noise.end_spread_us, 0.0, 1e6),
        ];
        for (key, value, least, most) in figures {
            ensure!((least..=most).contains(&value), "`{key}` is {value}; it must be from {least} to {most}");
        }
        Ok(())
    }
}

impl NetworkModel for Network {
    fn ranks_per_node(&self) -> u32 {
        self.ranks_per_node
    }

    fn noise(&self) -> NetworkNoise {
        self.noise
    }

    fn transfer_time(&self, ranks: &[Rank], injections: &Injections) -> TransferTime {
        let (route, members) = (self.route(ranks, injections), ranks.len() as u32);
        Box::new(move |kind, bytes| route.time(kind, members, bytes))
    }
}

impl Entry for Network {
    const NOUN: &str = "network";
    const PAGE: &str = "docs/simulate.md";
    const BUILT_IN: &[&str] = catalog::NETWORKS;

    fn names(&self) -> Vec<&str> {
        vec![&self.name]
    }

    fn from_file(path: &Path, text: &str) -> Result<Self> {
        let mut network: Self = catalog::from_toml(text)?;
        catalog::name_after_file(&mut network.name, path);
        network.check()?;
        Ok(network)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_networks_pass_the_checks_and_cite_a_source() {
        for network in catalog::built_in::<Network>() {
            network.check().unwrap();
            assert!(!network.source.is_empty(), "{}", network.name);
        }
    }

    #[test]
    fn a_slow_host_slows_only_traffic_that_enters_or_leaves_it() {
        let network: Network = catalog::find("h100-ndr").unwrap();
        let faults = Injections(vec!["host=1,bandwidth=0.5".parse().unwrap()]);
        let bandwidth = |ranks: [u32; 2]| network.route(&ranks.map(Rank), &faults).direct_gb_s;
        assert_eq!([[8, 15], [0, 16], [0, 8], [15, 16]].map(bandwidth), [450.0, 50.0, 25.0, 25.0]);
    }

    fn bandwidths(name: &str, ranks: std::ops::Range<u32>) -> (f64, f64) {
        let ranks: Vec<Rank> = ranks.map(Rank).collect();
        let route = catalog::find::<Network>(name).unwrap().route(&ranks, &Injections::default());
        (route.ring_gb_s, route.direct_gb_s)
    }

    #[test]
    fn rings_add_up_the_ports_of_a_host_and_an_all_to_all_does_not() {
        assert_eq!(bandwidths("h100-ndr", 0..16), (8.0 * 50.0, 50.0 * 15.0 / 8.0));
        assert_eq!(bandwidths("h100-ndr", 0..9), (50.0, 50.0));
        assert_eq!(bandwidths("pcie-100gbe", 0..16).0, 31.5);
    }
}
