//! How long a group's operations take with the network to themselves.

use super::library::EfficiencyCurve;
use super::network::Network;
use super::route::Route;
use crate::units::{OpKind, Rank};

pub struct TransferCost<'a> {
    latency_ns: f64,
    ns_per_byte: f64,
    send_buffer_bytes: u64,
    pub may_go_in_turns: bool,
    /// With what turns the bytes that a member sends into a size on that curve.
    curve: Option<(&'a EfficiencyCurve, f64)>,
    /// Sizes below this count as measured for just this operation and group, since each stands for those up to its double.
    measured_below: f64,
}

pub struct TransferTime {
    pub latency_ns: f64,
    pub data_ns: f64,
    /// The last part of `data_ns`, for which a sender does not stay.
    pub buffered_ns: f64,
    pub is_measured: bool,
}

impl<'a> TransferCost<'a> {
    pub fn new(network: &'a Network, kind: OpKind, ranks: &[Rank], route: &Route) -> Self {
        let Route { latency_ns, ns_per_byte, .. } = *route;
        let mut cost = Self {
            latency_ns,
            ns_per_byte,
            send_buffer_bytes: 0,
            may_go_in_turns: false,
            curve: None,
            measured_below: 0.0,
        };
        let Some(library) = &network.library else { return cost };
        let shape = network.shape_of(ranks);
        if kind.is_point_to_point() {
            // The links' own rates are those of messages.
            cost.measured_below = f64::INFINITY;
            cost.send_buffer_bytes = if shape.hosts > 1 { library.send_buffer_bytes } else { 0 };
            cost.may_go_in_turns = kind == OpKind::SendRecv && shape.hosts > 1 && library.exchanges_in_turns;
        } else if let Some(curve) = library.curve(kind, shape) {
            // In a group of another size, it is each member's share that is held against the curve.
            cost.curve = Some((curve, f64::from(curve.ranks) / f64::from(shape.ranks) / kind.bus_factor(shape.ranks)));
            cost.measured_below =
                if curve.shape() == shape { 2.0 * curve.bytes[curve.bytes.len() - 1] as f64 } else { 0.0 };
        }
        cost
    }

    /// `bytes` is what the busiest member sends, or receives.
    pub fn time(&self, bytes: u64) -> TransferTime {
        // `bytes` was rounded, and must not fall just short of a size at which the efficiency changes.
        let size = self.curve.map_or(bytes as f64, |(_, scale)| (bytes as f64 + 0.5) * scale);
        let efficiency = self.curve.map_or(1.0, |(curve, _)| curve.at(size));
        TransferTime {
            latency_ns: self.latency_ns / efficiency,
            data_ns: bytes as f64 * self.ns_per_byte / efficiency,
            buffered_ns: bytes.min(self.send_buffer_bytes) as f64 * self.ns_per_byte,
            is_measured: size < self.measured_below,
        }
    }
}
