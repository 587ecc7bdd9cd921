//! The links that were measured, as a network file has them.

use super::hosts::HostRanks;
use crate::fabric::FlowSpeed;
use crate::sets::distinct;
use crate::simulate::{Link, LinkKind, ListedSwitch, Network, SlowLink, Switches};
use crate::stats::median;
use crate::trace::network::{FaultKind, NetworkSummary, UplinkSpeed};

/// What could not be measured is taken to be like the other kind of link. `source` says when and with what.
pub fn links(
    found: &NetworkSummary,
    hosts: &HostRanks,
    within_host: Option<FlowSpeed>,
    source: &str,
) -> Option<Network> {
    let link = |FlowSpeed { gb_s, latency }| Link { latency_us: latency.as_f64() / 1e3, bandwidth_gb_s: gb_s };
    let (ranks_per_node, latency) = (hosts.usual_ranks(), median(found.pairs.iter().map(|pair| pair.latency_ns)));
    // A host that sends twice as much with all its ranks as with one has two rails.
    let rails = found
        .host_gb_s
        .zip(found.usual_gb_s)
        .map(|(host, pair)| ((host / pair).round() as u32).clamp(1, ranks_per_node));
    let of_rail = found.host_gb_s.zip(rails).map(|(host, rails)| host / f64::from(rails)).or(found.usual_gb_s);
    let between = of_rail.zip(latency).map(|(gb_s, latency)| FlowSpeed { gb_s, latency });
    let kinds = [(between, LinkKind::BetweenHosts), (within_host, LinkKind::WithinHost)];
    let mut network = Network {
        name: "measured".to_owned(),
        source: source.to_owned(),
        unmeasured: kinds.into_iter().find_map(|(speed, kind)| speed.is_none().then_some(kind)),
        rails: rails.or((ranks_per_node == 1).then_some(1)),
        switches: switches(found, hosts),
        ..Network::of_links(ranks_per_node, link(within_host.or(between)?), link(between.or(within_host)?))
    };
    network.slow_links = slow_links(found, hosts, &network);
    Some(network)
}

/// The rule is that of the sound uplinks, so that it holds for more hosts than were measured.
fn switches(found: &NetworkSummary, hosts: &HostRanks) -> Option<Switches> {
    let size = median(found.uplinks.iter().map(|uplink| uplink.hosts.len() as u32))?;
    let is_sound = |uplink: &UplinkSpeed| !found.is_faulty(uplink);
    let sound = found.uplinks.iter().filter(|uplink| is_sound(uplink) && uplink.hosts.len() as u32 == size);
    let (usual, count) = (median(sound.map(|uplink| uplink.gb_s)), hosts.count() as u32);
    let by_rule = |first: u32| Vec::from_iter((first - first % size..count).take(size as usize));
    let (mut except, mut rest) = (Vec::new(), Vec::from_iter(0..count));
    for uplink in &found.uplinks {
        let members = distinct(uplink.hosts.iter().filter_map(|name| hosts.number_of(name)));
        rest.retain(|host| !members.contains(host));
        if !is_sound(uplink) || members.len() as u32 != size || members != by_rule(members[0]) {
            except.push(ListedSwitch { hosts: members, uplink_gb_s: uplink.gb_s });
        }
    }
    // Nothing was seen to hold these back.
    except.extend((!rest.is_empty()).then_some(ListedSwitch { hosts: rest, uplink_gb_s: f64::INFINITY }));
    Some(Switches { hosts: size, uplink_gb_s: usual.unwrap_or(f64::INFINITY), per_rail: false, except })
}

fn slow_links(found: &NetworkSummary, hosts: &HostRanks, network: &Network) -> Vec<SlowLink> {
    let mut links = Vec::new();
    for fault in &found.faults {
        let [one, other] = [0, 1].map(|place| hosts.number_of(fault.hosts.get(place)?));
        let ends = match fault.kind {
            FaultKind::Host => vec![(one, None), (None, one)],
            FaultKind::HostSend => vec![(one, None)],
            FaultKind::HostReceive => vec![(None, one)],
            FaultKind::Pair => vec![(one, other), (other, one)],
            FaultKind::Uplink | FaultKind::Unreachable | FaultKind::BelowExpected => continue,
        };
        let places = fault.rails.iter().filter(|&&place| place < network.ranks_per_node);
        let rails = distinct(places.map(|&place| network.rail_of(place)));
        let link = |(from, to)| SlowLink { from, to, rails: rails.clone(), bandwidth_gb_s: fault.gb_s };
        links.extend(ends.into_iter().filter(|_| !rails.is_empty()).map(link));
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::network::{NetworkFault, PairSpeed};
    use crate::trace::summary::RankPlace;
    use crate::units::{Nanos, Rank};
    use crate::workload::catalog::Entry;

    fn names(letters: &str) -> Vec<String> {
        letters.chars().map(String::from).collect()
    }

    /// Eight hosts of four ranks, which were started in the reverse order of their names. A pair reaches 10 GB/s.
    fn fitted(found: NetworkSummary) -> Network {
        let places = (0..).zip(names("hhhhggggffffeeeeddddccccbbbbaaaa")).map(|(rank, host)| RankPlace {
            rank: Rank(rank),
            host,
            cpus: None,
            device: None,
            gpu: None,
            bus_id: None,
        });
        let (from, to) = ("a".to_owned(), "b".to_owned());
        let pairs = vec![PairSpeed { from, to, rail: 0, gb_s: 10.0, latency_ns: Nanos::micros(3), alone: false }];
        let found = NetworkSummary { pairs, usual_gb_s: Some(10.0), ..found };
        let network = links(&found, &HostRanks::new(&Vec::from_iter(places), None), None, "").unwrap();
        Network::from_file("network.toml".as_ref(), &toml::to_string(&network).unwrap()).unwrap()
    }

    #[test]
    fn a_job_is_warned_only_of_an_unmeasured_link_that_it_has() {
        let of_hosts = fitted(NetworkSummary::default());
        assert_eq!([1, 2].map(|ranks| of_hosts.warning(ranks).is_some()), [false, true]);
        assert!(Network { ranks_per_node: 1, ..of_hosts.clone() }.warning(8).is_none());
        let of_one_host = Network { unmeasured: Some(LinkKind::BetweenHosts), ..of_hosts };
        assert_eq!([4, 5].map(|ranks| of_one_host.warning(ranks).is_some()), [false, true]);
    }

    fn fault(kind: FaultKind, hosts: &str, rails: &[u32]) -> NetworkFault {
        NetworkFault { kind, hosts: names(hosts), rails: rails.to_vec(), gb_s: 4.0, expected_gb_s: None }
    }

    #[test]
    fn ranks_that_share_a_card_are_one_rail_and_faults_go_by_the_order_of_the_launch() {
        let faults = vec![fault(FaultKind::HostSend, "g", &[2, 3]), fault(FaultKind::Pair, "ah", &[0])];
        let network = fitted(NetworkSummary { host_gb_s: Some(19.0), faults, ..NetworkSummary::default() });
        assert_eq!((network.rails, network.between_hosts.bandwidth_gb_s, network.switches), (Some(2), 9.5, None));
        let slow = Vec::from_iter(network.slow_links.iter().map(|link| (link.from, link.to, link.rails[0])));
        assert_eq!(slow, [(Some(1), None, 1), (Some(7), Some(0), 0), (Some(0), Some(7), 0)]);
    }

    #[test]
    fn sound_uplinks_give_the_rule_and_the_others_are_listed() {
        let uplinks = [("gh", 8.0), ("ef", 4.0), ("bd", 8.0)];
        let uplinks = uplinks.map(|(hosts, gb_s)| UplinkSpeed { hosts: names(hosts), gb_s, oversubscription: 2.0 });
        let faults = vec![fault(FaultKind::Uplink, "ef", &[])];
        let switches =
            fitted(NetworkSummary { uplinks: uplinks.into(), faults, ..Default::default() }).switches.unwrap();
        let listed = Vec::from_iter(switches.except.into_iter().map(|one| (one.hosts, one.uplink_gb_s)));
        assert_eq!((switches.hosts, switches.uplink_gb_s), (2, 8.0));
        assert_eq!(listed, [(vec![2, 3], 4.0), (vec![4, 6], 8.0), (vec![5, 7], f64::INFINITY)]);
    }
}
