//! One rank of a Gloo job, with the process groups that it is in.

use std::collections::BTreeMap;

use super::recorded::Operation;
use crate::import::kineto::document::{Document, Job};
use crate::import::profile::{Capture, Kernel};
use crate::numbering::Numbering;
use crate::trace::Communicator;
use crate::units::{OpKind, Rank, Span};

/// By thread.
pub type OfThreads = BTreeMap<u32, Communicator>;
/// By direction and recorded peer.
pub type OfPeers = BTreeMap<(OpKind, u32), Communicator>;

#[derive(Clone)]
pub struct Group {
    pub name: String,
    /// Ascending.
    pub ranks: Vec<Rank>,
    pub label: Option<String>,
}

pub struct Member<'a> {
    pub rank: Rank,
    pub host: Option<&'a str>,
    /// In the order in which they were made.
    pub groups: Vec<Group>,
    pub capture: &'a mut Capture,
    pub operations: &'a [Operation],
}

/// In order of rank.
pub fn all(documents: &mut [Document]) -> Vec<Member<'_>> {
    let highest =
        documents.iter().flat_map(|document| &document.devices).filter_map(|device| device.capture.rank).max();
    let mut members = Vec::new();
    for Document { host, job, devices, .. } in documents {
        for device in devices.iter_mut().filter(|device| !device.gloo.is_empty()) {
            let rank = device.capture.rank.unwrap_or_default();
            let groups = groups_of(job, rank, highest.unwrap_or_default());
            members.push(Member {
                rank,
                host: host.as_deref(),
                groups,
                capture: &mut device.capture,
                operations: &device.gloo,
            });
        }
    }
    members.sort_by_key(|member| member.rank);
    members
}

/// Where none is listed, the world is the only one known.
fn groups_of(job: &Job, rank: Rank, highest: Rank) -> Vec<Group> {
    let listed = job.groups.iter().filter_map(|group| {
        let ranks = group.members().filter(|ranks| ranks.contains(&rank))?;
        Some(Group { name: group.name.clone(), ranks, label: group.label() })
    });
    let mut groups: Vec<Group> = listed.collect();
    if groups.is_empty() {
        let ranks = (0..job.world_size.unwrap_or(0).max(highest.0 + 1)).map(Rank).collect();
        groups.push(Group { name: "world".to_owned(), ranks, label: None });
    }
    groups
}

pub fn find<'a, 'b>(members: &'a [Member<'b>], rank: Rank) -> Option<&'a Member<'b>> {
    members.binary_search_by_key(&rank, |member| member.rank).ok().map(|index| &members[index])
}

impl Member<'_> {
    pub fn span(&self, operation: &Operation) -> Span {
        self.capture.events[operation.event].span
    }

    pub fn kernel(&self, operation: &Operation) -> &Kernel {
        &self.capture.kernels[self.capture.events[operation.event].op as usize]
    }

    pub fn set_communicators(&mut self, of_threads: &OfThreads, of_peers: &OfPeers) {
        let (known, mut variants) = (self.capture.kernels.len() as u32, Numbering::default());
        for operation in self.operations {
            let communicator = match operation.is_message() {
                true => operation.peer.and_then(|peer| of_peers.get(&(operation.kind, peer))),
                false => of_threads.get(&operation.thread),
            };
            let variant = (self.capture.events[operation.event].op, communicator);
            self.capture.events[operation.event].op = known + variants.number(variant);
        }
        for (kernel, communicator) in variants.keys {
            let mut kernel =
                Kernel { communicator: communicator.cloned(), ..self.capture.kernels[kernel as usize].clone() };
            // An all-gather's span has the size of one rank's share.
            if kernel.kind == OpKind::AllGather {
                let ranks = communicator.and_then(Communicator::known_size);
                kernel.bytes = kernel.bytes.zip(ranks).and_then(|(share, ranks)| share.checked_mul(ranks as u64));
            }
            self.capture.kernels.push(kernel);
        }
        self.drop_unused_kernels();
    }

    fn drop_unused_kernels(&mut self) {
        let mut used = Numbering::default();
        self.capture.events.iter_mut().for_each(|event| event.op = used.number(event.op));
        self.capture.kernels = used.keys.iter().map(|&kernel| self.capture.kernels[kernel as usize].clone()).collect();
    }
}
