//! What `netcheck` measured, for a page.

use serde_json::{Value, json};

use super::summary::Lead;
use crate::numbering::Numbering;
use crate::report::network;
use crate::report::words::Words;
use crate::text::counted;
use crate::trace::network::{NetworkFault, NetworkSummary, PairSpeed};
use crate::trace::summary::Summary;

pub fn lead(run: &Summary, network: &NetworkSummary) -> Lead {
    let (ranks, hosts) = (counted(run.world_size, "rank"), counted(run.hosts.len(), "host"));
    let ending = if run.complete { "" } else { "; it did not finish" };
    let input = ("Input", format!("netcheck on {}; {ranks} on {hosts}{ending}", run.backend));
    let drain = (!network.drain.is_empty()).then(|| ("Drain", network.drain.clone()));
    Lead {
        verdict: json!(network.verdict),
        words: Words { headline: network::headline(network), details: Vec::new() },
        simulated: run.simulated,
        facts: drain.into_iter().chain(network::facts(network)).chain([input]).collect(),
        warnings: run.warnings.clone(),
    }
}

/// Hosts go by their places in `hosts`.
pub fn body(run: &Summary, network: &NetworkSummary) -> Value {
    let mut hosts = Numbering::<usize, &str>::default();
    run.hosts.iter().for_each(|host| _ = hosts.number(host));
    let mut pairs = Vec::new();
    for PairSpeed { from, to, rail, gb_s, latency_ns, alone } in &network.pairs {
        let (from, to) = (hosts.number(from), hosts.number(to));
        pairs.push(json!({"from": from, "to": to, "rail": rail, "gb_s": gb_s, "latency": latency_ns, "alone": alone}));
    }
    let mut faults = Vec::new();
    for fault @ NetworkFault { kind, hosts: names, rails, .. } in &network.faults {
        let places = Vec::from_iter(names.iter().map(|name| hosts.number(name)));
        faults.push(json!({"kind": kind, "hosts": places, "rails": rails, "words": network::fault(fault)}));
    }
    json!({"hosts": hosts.keys, "usual_gb_s": network.usual_gb_s, "pairs": pairs, "faults": faults, "sweep": network.sweep})
}
