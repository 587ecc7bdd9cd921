//! What a network file says: the links within a host, the rails between hosts, the switches, and the library on top.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::library::{LibraryProfile, NetworkShape};
use crate::sets::distinct;
use crate::text::counted;
use crate::trace::{Warning, WarningKind};
use crate::units::Rank;

const BANDWIDTHS: [f64; 2] = [1e-6, f64::INFINITY];
const LATENCIES: [f64; 2] = [0.0, 1e6];
const COUNTS: [f64; 2] = [1.0, f64::INFINITY];

/// Hosts are filled in order of rank, and counted from 0.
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
    /// A host's network cards, which its ranks share in order. `None` is one for each rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rails: Option<u32>,
    /// The link that netcheck's ranks did not have. Its figures are copied from the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmeasured: Option<LinkKind>,
    /// For one rank.
    pub within_host: Link,
    /// For one rail.
    pub between_hosts: Link,
    #[serde(default)]
    pub noise: NetworkNoise,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switches: Option<Switches>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slow_links: Vec<SlowLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<LibraryProfile>,
}

fn usual_ranks_per_node() -> u32 {
    8
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub latency_us: f64,
    /// In each direction. May be infinite.
    pub bandwidth_gb_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    WithinHost,
    BetweenHosts,
}

/// Leaf switches, each with one uplink to a spine that holds nothing back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switches {
    /// So many consecutive hosts share one.
    pub hosts: u32,
    /// In each direction, over all rails.
    pub uplink_gb_s: f64,
    /// Whether those hosts have a leaf for each rail, with an equal part of the uplink.
    #[serde(default)]
    pub per_rail: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<ListedSwitch>,
}

/// One that has other hosts, or another uplink, than the rule gives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListedSwitch {
    pub hosts: Vec<u32>,
    pub uplink_gb_s: f64,
}

/// What one host sends, what one receives, or with both, what the one sends to the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SlowLink {
    pub from: Option<u32>,
    pub to: Option<u32>,
    /// Empty for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<u32>,
    /// On each of them.
    pub bandwidth_gb_s: f64,
}

/// Each figure is the most that is added. What is added is uniform from zero to that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct NetworkNoise {
    /// Shares of an instruction's time.
    pub compute: f64,
    pub transfer: f64,
    /// To each member's end of an operation.
    pub end_spread_us: f64,
}

impl NetworkNoise {
    /// The same share for compute and transfers. Zero leaves no noise of any kind.
    pub fn set(&mut self, share: f64) {
        *self =
            Self { compute: share, transfer: share, end_spread_us: if share > 0.0 { self.end_spread_us } else { 0.0 } };
    }
}

/// Where a rank's traffic leaves its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankPort {
    pub host: u32,
    pub rail: u32,
    pub leaf: Leaf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Leaf {
    /// Those that are listed come first.
    pub switch: usize,
    /// 0 where all rails meet in one switch.
    pub rail: u32,
}

impl Network {
    pub const DEFAULT: &str = "h100-ndr";

    /// A rail for each rank, one switch and no noise.
    pub fn of_links(ranks_per_node: u32, within_host: Link, between_hosts: Link) -> Self {
        Self {
            name: String::new(),
            source: String::new(),
            ranks_per_node,
            rails: None,
            unmeasured: None,
            within_host,
            between_hosts,
            noise: NetworkNoise::default(),
            switches: None,
            slow_links: Vec::new(),
            library: None,
        }
    }

    /// The network as a job on `library` finds it: what was measured with another library says nothing of this one.
    pub fn for_library(mut self, library: &str) -> Self {
        self.library = Some(self.library.unwrap_or_default().kept_for(library));
        self
    }

    pub fn rails(&self) -> u32 {
        self.rails.unwrap_or(self.ranks_per_node)
    }

    /// That of the rank which has `place` on its host.
    pub fn rail_of(&self, place: u32) -> u32 {
        (u64::from(place) * u64::from(self.rails()) / u64::from(self.ranks_per_node)) as u32
    }

    pub(super) fn port_of(&self, rank: Rank) -> RankPort {
        let (host, rail) = (rank.0 / self.ranks_per_node, self.rail_of(rank.0 % self.ranks_per_node));
        let leaf = self.switches.as_ref().map(|Switches { hosts, per_rail, except, .. }| {
            let listed = except.iter().position(|switch| switch.hosts.contains(&host));
            Leaf { switch: listed.unwrap_or(except.len() + (host / hosts) as usize), rail: rail * u32::from(*per_rail) }
        });
        RankPort { host, rail, leaf: leaf.unwrap_or_default() }
    }

    pub(super) fn uplink_gb_s(&self, leaf: Leaf) -> f64 {
        self.switches.as_ref().map_or(f64::INFINITY, |switches| {
            let whole = switches.except.get(leaf.switch).map_or(switches.uplink_gb_s, |listed| listed.uplink_gb_s);
            whole / f64::from(if switches.per_rail { self.rails() } else { 1 })
        })
    }

    /// That of the slowest entry for just these ends, if there is one.
    pub(super) fn slow_gb_s(&self, from: Option<u32>, to: Option<u32>, rail: u32) -> Option<f64> {
        let entries = self.slow_links.iter().filter(|link| (link.from, link.to) == (from, to));
        let on_rail = entries.filter(|link| link.rails.is_empty() || link.rails.contains(&rail));
        on_rail.map(|link| link.bandwidth_gb_s).reduce(f64::min)
    }

    pub fn shape_of(&self, ranks: &[Rank]) -> NetworkShape {
        let ports = Vec::from_iter(ranks.iter().map(|&rank| self.port_of(rank)));
        NetworkShape {
            ranks: ranks.len() as u32,
            hosts: distinct(ports.iter().map(|port| port.host)).len() as u32,
            switches: distinct(ports.iter().map(|port| port.leaf.switch)).len() as u32,
        }
    }

    /// If a job of so many `ranks` has a link that was not measured.
    pub fn warning(&self, ranks: u32) -> Option<Warning> {
        let (is_used, place, check) = match self.unmeasured? {
            LinkKind::WithinHost => (ranks.min(self.ranks_per_node) > 1, "within a host", "several ranks on a host"),
            LinkKind::BetweenHosts => (ranks > self.ranks_per_node, "between hosts", "several hosts"),
        };
        is_used.then(|| {
            WarningKind::UnmeasuredLink.saying(format!(
                "nothing was measured {place}, so this job's times there are a guess. Run netcheck with {check}, or \
                 correct that link in its file and delete `unmeasured`"
            ))
        })
    }

    /// With the figure for a whole host, which is the one that a run on several hosts shows.
    pub fn describe_links(&self) -> String {
        let rounded = |gb_s: f64| (gb_s * 1e6).round() / 1e6;
        let each = self.between_hosts.bandwidth_gb_s;
        let mut text = format!(
            "{} GB/s within a host; between hosts {} GB/s for each {}, so {} for a full host",
            rounded(self.within_host.bandwidth_gb_s),
            rounded(each),
            if self.rails.is_some() { "rail" } else { "rank" },
            rounded(each * f64::from(self.rails().min(self.ranks_per_node)))
        );
        if let Some(Switches { hosts, uplink_gb_s, except, .. }) = &self.switches {
            text += &format!("; an uplink of {} for each {}", rounded(*uplink_gb_s), counted(*hosts, "host"));
            text.extend((!except.is_empty()).then(|| format!(", with {}", counted(except.len(), "exception"))));
        }
        text.extend(
            (!self.slow_links.is_empty()).then(|| format!("; {}", counted(self.slow_links.len(), "slow link"))),
        );
        text
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { within_host, between_hosts, noise, .. } = self;
        let mut figures = vec![
            ("ranks_per_node", f64::from(self.ranks_per_node), COUNTS),
            ("rails", f64::from(self.rails()), COUNTS),
            ("within_host.latency_us", within_host.latency_us, LATENCIES),
            ("within_host.bandwidth_gb_s", within_host.bandwidth_gb_s, BANDWIDTHS),
            ("between_hosts.latency_us", between_hosts.latency_us, LATENCIES),
            ("between_hosts.bandwidth_gb_s", between_hosts.bandwidth_gb_s, BANDWIDTHS),
            ("noise.compute", noise.compute, [0.0, 1.0]),
            ("noise.transfer", noise.transfer, [0.0, 1.0]),
            ("noise.end_spread_us", noise.end_spread_us, LATENCIES),
        ];
        if let Some(Switches { hosts, uplink_gb_s, except, .. }) = &self.switches {
            figures.push(("switches.hosts", f64::from(*hosts), COUNTS));
            figures.push(("switches.uplink_gb_s", *uplink_gb_s, BANDWIDTHS));
            figures.extend(except.iter().map(|one| ("switches.except.uplink_gb_s", one.uplink_gb_s, BANDWIDTHS)));
            let listed = Vec::from_iter(except.iter().flat_map(|switch| &switch.hosts));
            ensure!(distinct(listed.iter()).len() == listed.len(), "`switches.except` has a host twice; list it once");
        }
        for SlowLink { from, to, rails, bandwidth_gb_s } in &self.slow_links {
            ensure!(from != to, "each of `slow_links` needs a host as `from` or as `to`, or two different ones");
            figures.push(("slow_links.bandwidth_gb_s", *bandwidth_gb_s, BANDWIDTHS));
            let known = [0.0, f64::from(self.rails()) - 1.0];
            figures.extend(rails.iter().map(|&rail| ("slow_links.rails", f64::from(rail), known)));
        }
        for (key, value, [least, most]) in figures {
            ensure!((least..=most).contains(&value), "`{key}` is {value}; it must be from {least} to {most}");
        }
        self.library.iter().try_for_each(LibraryProfile::check)
    }
}
