//! What `netcheck` adds to `summary.json`. docs/json.md lists its fields.

use serde::{Deserialize, Serialize};

use crate::units::{Nanos, OpKind};

/// The `mode` of its summary and its traces.
pub const NETCHECK: &str = "netcheck";
/// Beside the summary: the network as `simulate` takes it.
pub const NETWORK_FILE: &str = "network.toml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NetworkSummary {
    pub verdict: NetworkVerdict,
    pub faults: Vec<NetworkFault>,
    /// The hosts to take out of service, as a Slurm host list.
    pub drain: String,
    /// Of a healthy pair.
    pub usual_gb_s: Option<f64>,
    /// What a usual host sends with all its ranks at once, where it has several and there was a load.
    #[serde(default)]
    pub host_gb_s: Option<f64>,
    pub pairs: Vec<PairSpeed>,
    /// Each time that one half of the hosts sent to the other: the mean of a host, over all its rails.
    pub load_gb_s: Vec<f64>,
    /// Those that carry less than their hosts could.
    pub uplinks: Vec<UplinkSpeed>,
    pub sweep: Vec<SweepRow>,
}

impl NetworkSummary {
    pub fn is_faulty(&self, uplink: &UplinkSpeed) -> bool {
        self.faults.iter().any(|fault| fault.kind == FaultKind::Uplink && fault.hosts == uplink.hosts)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkVerdict {
    Healthy,
    Faulty,
    #[default]
    Undecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Unreachable,
    Host,
    HostSend,
    HostReceive,
    Uplink,
    Pair,
    BelowExpected,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkFault {
    pub kind: FaultKind,
    /// Sorted. Of an uplink, those behind it.
    pub hosts: Vec<String>,
    /// Empty where it is not one rail's.
    pub rails: Vec<u32>,
    pub gb_s: f64,
    pub expected_gb_s: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairSpeed {
    pub from: String,
    pub to: String,
    pub rail: u32,
    pub gb_s: f64,
    /// Half a round trip.
    pub latency_ns: Nanos,
    /// Whether it was measured again with no other traffic.
    pub alone: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UplinkSpeed {
    pub hosts: Vec<String>,
    /// In its slower direction.
    pub gb_s: f64,
    /// What its hosts could send or take, over that.
    pub oversubscription: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepRow {
    pub op: OpKind,
    /// The whole array on one rank.
    pub bytes: u64,
    /// Of one call in a loop, on the slowest rank.
    pub ns: Nanos,
    pub algbw_gb_s: f64,
    pub busbw_gb_s: f64,
    /// How many ranks got a wrong value.
    pub wrong: u32,
}
