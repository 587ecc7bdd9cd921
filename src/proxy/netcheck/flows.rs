//! Measures flows between ranks. A send may end while its data is still in a buffer, so only the receiver times it.

use super::hosts::HostRanks;
use super::transfers::{ELEMENT, Transfers};
use crate::backend::process::now;
use crate::fabric::{Fabric, Flow, FlowSpeed};
use crate::program::Traffic;
use crate::proxy::progress_line::ProgressLine;
use crate::stats::median;
use crate::units::{Nanos, Rank, Span};

const ROUND_TRIPS: usize = 16;
/// Messages grow from this many elements, until about so many fit in a measurement.
const FIRST_ELEMENTS: u64 = 1024;
const MESSAGES: f64 = 16.0;
/// At most so many are on their way. Otherwise a slow link would be left with seconds' worth in its buffers.
const WINDOW: usize = 4;
/// In this first share of a measurement the messages are small, and TCP finds its speed.
const RAMP_SHARE: f64 = 0.25;

pub struct FlowRunner<'a, 'b> {
    transfers: &'a mut Transfers<'b>,
    hosts: &'a HostRanks,
    length: Nanos,
    progress: ProgressLine,
}

impl<'a, 'b> FlowRunner<'a, 'b> {
    pub fn new(transfers: &'a mut Transfers<'b>, hosts: &'a HostRanks, length: Nanos) -> Self {
        Self { progress: ProgressLine::new(transfers.proxy.world), transfers, hosts, length }
    }

    /// All ranks call this together. Rank 0 runs `direct`, and the others measure what it asks for.
    pub fn direct<T>(mut self, direct: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outcome = self.transfers.proxy.world.is_root().then(|| direct(&mut self));
        while self.next_round(None).is_some() {}
        outcome
    }

    pub fn within_host(&mut self) -> Option<FlowSpeed> {
        self.next_round(Some(vec![self.hosts.two_on_one_host()?]))?.pop()
    }

    /// Takes rank 0's senders and receivers, and gives it their speeds. `None` where it has no more.
    fn next_round(&mut self, pairs: Option<Vec<[Rank; 2]>>) -> Option<Vec<FlowSpeed>> {
        let world = self.transfers.proxy.world;
        let pairs = world.broadcast(Rank::ROOT, &pairs)?;
        self.progress.show("Measurement", self.transfers.rounds + 1, None);
        let own =
            pairs.iter().find(|pair| pair.contains(&world.rank())).map(|&[from, to]| match from == world.rank() {
                true => (true, to),
                false => (false, from),
            });
        let latency = own.map(|(sends, peer)| self.latency(sends, peer)).unwrap_or_default();
        let began = self.transfers.begin_round();
        let messages = match own {
            Some((true, peer)) => self.send(peer, began),
            Some((false, peer)) => self.receive(peer),
            None => Vec::new(),
        };
        let (sizes, spans): (Vec<u64>, Vec<Span>) = messages.iter().copied().unzip();
        let calls =
            own.iter().flat_map(|&(sends, peer)| sizes.iter().map(move |&elements| message(sends, peer, elements)));
        self.transfers.end_round(began, calls.collect(), &spans);
        let all = world.gather(&FlowSpeed { gb_s: speed(&messages, began, self.length), latency });
        let of = |rank: Rank| all.get(rank.0 as usize).copied().unwrap_or_default();
        Some(pairs.iter().map(|&[from, to]| FlowSpeed { latency: of(from).latency, ..of(to) }).collect())
    }

    /// This also connects the two.
    fn latency(&mut self, sends: bool, peer: Rank) -> Nanos {
        let calls = vec![[sends, !sends].map(|sends| message(sends, peer, 1)); ROUND_TRIPS];
        let spans = self.transfers.run(calls.as_flattened());
        median(spans.chunks(2).map(|trip| trip[1].end - trip[0].start)).unwrap_or_default().scaled(0.5)
    }

    /// Each message follows a word with its size, and a 0 ends them. So all flows last equally long, whatever their speed.
    fn send(&mut self, peer: Rank, began: Nanos) -> Vec<(u64, Span)> {
        let (world, mut messages, mut elements, mut arrived) =
            (self.transfers.proxy.world, Vec::new(), FIRST_ELEMENTS, 0);
        let next_arrival = || {
            let mut word = [0];
            world.receive(peer, &mut word);
            word[0] as u64
        };
        while messages.len() < WINDOW || now() - began < self.length {
            world.send(peer, &[elements as i64]);
            messages.push((elements, self.transfers.run(&[message(true, peer, elements)])[0]));
            if messages.len() >= WINDOW {
                let last = next_arrival();
                arrived += last;
                let fitting = arrived as f64 * self.length.as_f64() / MESSAGES / (now() - began).as_f64();
                elements = (fitting as u64).clamp(FIRST_ELEMENTS, 4 * last);
            }
        }
        world.send(peer, &[0]);
        (1..WINDOW).for_each(|_| _ = next_arrival());
        messages
    }

    /// It answers each message with its size.
    fn receive(&mut self, peer: Rank) -> Vec<(u64, Span)> {
        Vec::from_iter(std::iter::from_fn(|| {
            let mut word = [0];
            self.transfers.proxy.world.receive(peer, &mut word);
            let elements = Some(word[0] as u64).filter(|&elements| elements > 0)?;
            let span = self.transfers.run(&[message(false, peer, elements)])[0];
            self.transfers.proxy.world.send(peer, &word);
            Some((elements, span))
        }))
    }
}

impl Fabric for FlowRunner<'_, '_> {
    fn run(&mut self, flows: &[Flow]) -> Option<Vec<FlowSpeed>> {
        let ranks = flows.iter().map(|flow| [flow.from, flow.to].map(|host| self.hosts.rank(host, flow.rail)));
        let ranks = (!self.transfers.recorder.wants_stop()).then(|| ranks.collect())?;
        self.next_round(Some(ranks))
    }
}

pub fn message(sends: bool, peer: Rank, elements: u64) -> Traffic {
    Traffic::Exchange { peer, send: if sends { elements } else { 0 }, recv: if sends { 0 } else { elements } }
}

/// From the end of one message to the end of another. What arrives after `length` had the network to itself, so it
/// counts only where nothing else does.
fn speed(messages: &[(u64, Span)], began: Nanos, length: Nanos) -> f64 {
    let ended_by = |time: Nanos| messages.partition_point(|(_, span)| span.end <= began + time).saturating_sub(1);
    let first = ended_by(length.scaled(RAMP_SHARE)).min(messages.len().saturating_sub(2));
    let last = Some(ended_by(length)).filter(|&last| last > first).unwrap_or(messages.len().saturating_sub(1));
    let Some([(_, from), counted @ ..]) = messages.get(first..=last) else { return 0.0 };
    let time = counted.last().map_or(Nanos::ZERO, |(_, to)| to.end - from.end);
    (ELEMENT * counted.iter().map(|(elements, _)| elements).sum::<u64>()) as f64 / time.as_f64().max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speed_leaves_out_the_ramp_and_the_tail() {
        let speed_of = |ends: &[i64]| {
            speed(
                &Vec::from_iter(ends.iter().map(|&end| (10, Span { start: Nanos::ZERO, end: Nanos(end) }))),
                Nanos::ZERO,
                Nanos(100),
            )
        };
        assert_eq!(speed_of(&[1, 2, 20, 40, 60, 80, 100, 101]), 2.0);
        assert_eq!([speed_of(&[300, 700]), speed_of(&[1, 2, 402]), speed_of(&[])], [0.1, 0.1, 0.0]);
    }
}
