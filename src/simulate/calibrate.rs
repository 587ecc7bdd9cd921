//! From the times that collectives took to a library's efficiency.

use super::contention::Contention;
use super::library::{EfficiencyCurve, NetworkShape};
use super::network::Network;
use super::route::Route;
use crate::program::Injections;
use crate::units::{Nanos, OpKind, Rank};

/// Groups of one size that all ran one collective at once, over sizes.
pub struct GroupTimes {
    pub op: OpKind,
    /// Each is in ascending order.
    pub groups: Vec<Vec<Rank>>,
    /// The whole array on one rank, ascending, and the time of one call in each group.
    pub sizes: Vec<(u64, Vec<Nanos>)>,
}

impl GroupTimes {
    /// Of the groups that have `shape`. What the network explains, such as a slow link or an uplink that the groups
    /// share, is not put down to the library.
    pub fn efficiency(&self, network: &Network, shape: NetworkShape) -> EfficiencyCurve {
        let route = |ranks: &Vec<Rank>| Route::new(network, &Injections::default(), self.op, ranks);
        let routes = Vec::from_iter(self.groups.iter().map(route));
        let like = Vec::from_iter((0..routes.len()).filter(|&group| network.shape_of(&self.groups[group]) == shape));
        let values = self.sizes.iter().map(|(bytes, times)| {
            let modelled = side_by_side(&routes, *bytes as f64 * self.op.bus_factor(shape.ranks));
            let [modelled, measured] = [&modelled, times].map(|times| like.iter().map(|&at| times[at]).sum::<Nanos>());
            // More digits would only make the file harder to read.
            let value = modelled.as_f64() / measured.as_f64();
            format!("{value:.3e}").parse().unwrap_or(value)
        });
        let (NetworkShape { ranks, hosts, switches }, bytes) = (shape, self.sizes.iter().map(|&(bytes, _)| bytes));
        EfficiencyCurve { op: self.op, ranks, hosts, switches, bytes: bytes.collect(), values: values.collect() }
    }
}

/// How long each takes if all begin together.
fn side_by_side(routes: &[Route], bytes: f64) -> Vec<Nanos> {
    let (mut contention, mut ends) = (Contention::new(routes.iter().enumerate()), Vec::new());
    for (id, route) in routes.iter().enumerate() {
        ends.push(contention.begin(id.into(), Nanos::ZERO, bytes * route.ns_per_byte).unwrap_or_default());
    }
    while let Some((id, end)) = contention.next_end() {
        ends[usize::from(id)] = end;
    }
    ends.into_iter().zip(routes).map(|(end, route)| end + Nanos::from_f64(route.latency_ns)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::network::{Link, Switches};

    #[test]
    fn an_uplink_that_groups_share_is_not_the_librarys_fault() {
        let link = Link { latency_us: 0.0, bandwidth_gb_s: 1.0 };
        let switches = Some(Switches { hosts: 2, uplink_gb_s: 1.0, per_rail: false, except: Vec::new() });
        let groups = [[0, 2], [1, 3]].map(|ranks| ranks.map(Rank).to_vec()).to_vec();
        let times = GroupTimes { op: OpKind::AllReduce, groups, sizes: vec![(1000, vec![Nanos(2000), Nanos(3000)])] };
        let values = |network: &Network| times.efficiency(network, network.shape_of(&times.groups[0])).values;
        let flat = Network::of_links(1, link, link);
        assert_eq!([values(&flat), values(&Network { switches, ..flat })], [[0.4], [0.8]]);
    }
}
