//! Which ranks each host has. Only rank 0 knows.

use std::collections::BTreeMap;

use super::request::CheckRequest;
use crate::fabric::{SurveyRequest, host_list};
use crate::ids::{HostId, TiVec};
use crate::proxy::machine::recorded_host;
use crate::stats::median;
use crate::text::some_of;
use crate::trace::summary::RankPlace;
use crate::trace::{Warning, WarningKind};
use crate::units::Rank;

/// In order of name. A rank's place on its host is its rail.
pub struct HostRanks(TiVec<HostId, (String, Vec<Rank>)>);

impl HostRanks {
    pub fn new(places: &[RankPlace], ranks_per_node: Option<u32>) -> Self {
        let mut hosts: BTreeMap<String, Vec<Rank>> = BTreeMap::new();
        for RankPlace { rank, host, .. } in places {
            hosts.entry(recorded_host(*rank, host, ranks_per_node)).or_default().push(*rank);
        }
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_by(|a, b| host_list::order(&a.0).cmp(&host_list::order(&b.0)));
        Self(hosts.into())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn rank(&self, host: HostId, rail: u32) -> Rank {
        self.0[host].1[rail as usize]
    }

    pub fn usual_ranks(&self) -> u32 {
        median(self.0.iter().map(|(_, ranks)| ranks.len() as u32)).unwrap_or(1)
    }

    pub fn two_on_one_host(&self) -> Option<[Rank; 2]> {
        self.0.iter().find_map(|(_, ranks)| ranks.first_chunk().copied())
    }

    pub fn two_on_two_hosts(&self) -> Option<[Rank; 2]> {
        self.0.raw.first_chunk().map(|hosts| hosts.each_ref().map(|(_, ranks)| ranks[0]))
    }

    /// A network file counts hosts in the order of their lowest ranks.
    pub fn number_of(&self, name: &str) -> Option<u32> {
        let (_, own) = self.0.iter().find(|(known, _)| known == name)?;
        Some(self.0.iter().filter(|(_, ranks)| ranks[0] < own[0]).count() as u32)
    }

    /// For each rank, the one that a network file has in its place. `None` where a host has more than the file allows.
    pub fn numbers_in_file(&self) -> Option<Vec<Rank>> {
        let (each, mut hosts) = (self.usual_ranks(), Vec::from_iter(self.0.iter().map(|(_, ranks)| ranks)));
        hosts.sort();
        let numbered = (0..).zip(&hosts).flat_map(|(host, ranks)| ranks.iter().zip((host * each..).map(Rank)));
        hosts
            .iter()
            .all(|ranks| ranks.len() as u32 <= each)
            .then(|| BTreeMap::from_iter(numbered).into_values().collect())
    }

    pub fn of_ranks(&self) -> BTreeMap<Rank, String> {
        self.0.iter().flat_map(|(name, ranks)| ranks.iter().map(|&rank| (rank, name.clone()))).collect()
    }

    /// A topology that lacks some of the hosts is set aside, with a warning.
    pub fn survey_request(&self, request: &CheckRequest) -> (SurveyRequest, Option<Warning>) {
        let mut switches: BTreeMap<Option<usize>, Vec<HostId>> = BTreeMap::new();
        for (topology, (host, (name, _))) in request.topology.iter().cycle().zip(self.0.iter_enumerated()) {
            switches.entry(topology.of(name)).or_default().push(host);
        }
        let unlisted = switches.get(&None).map(|hosts| {
            WarningKind::LayoutMismatch.saying(format!(
                "no switch in --topology has {}, so uplinks are found from the measurements instead",
                some_of(hosts.iter().map(|&host| &self.0[host].0))
            ))
        });
        let request = SurveyRequest {
            hosts: self.0.iter().map(|(name, ranks)| (name.clone(), ranks.len() as u32)).collect(),
            all_pairs: request.pairs,
            load: request.load,
            switches: (request.topology.is_some() && unlisted.is_none()).then(|| switches.into_values().collect()),
            expected_gb_s: request.expected_gb_s,
        };
        (request, unlisted)
    }
}
