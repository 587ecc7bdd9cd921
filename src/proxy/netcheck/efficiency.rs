//! Measures what the library makes of the links: its collectives in the groups that jobs use, and its messages.

use std::sync::Arc;

use super::flows::message;
use super::hosts::HostRanks;
use super::request::CheckRequest;
use super::splits::{RankSplit, splits};
use super::transfers::{ELEMENT, MAX_CALLS, MIN_CALLS, Transfers, collective, group_through, largest_round};
use crate::backend::CallSchedule;
use crate::backend::process::sleep_until;
use crate::fabric::TRIES;
use crate::program::Traffic;
use crate::proxy::agreement::{Stopped, agree};
use crate::proxy::progress_line::ProgressLine;
use crate::proxy::recorder::RunRecorder;
use crate::proxy::setup::{Prepared, Proxy};
use crate::sets::distinct;
use crate::simulate::{GroupTimes, LibraryProfile, Network};
use crate::stats::{mean_length, median};
use crate::units::{Nanos, OpKind, Rank};

/// These four are multiples of `--seconds`. Calls of one size are repeated for this long, since there are many sizes.
const SIZE_TIME: f64 = 0.25;
/// Sizes grow until a call takes this long. Jobs' messages are large, and libraries have other algorithms for those.
const LONGEST_CALL: f64 = 2.0;
/// By then, every rank has left the barrier.
const PAUSE: f64 = 0.02;
/// A size that has taken this long is not tried again.
const LONGEST_TRIES: f64 = 6.0;
/// A size whose time for a byte differs by more than this factor from that of the size before is tried again. Ranks can
/// fall out of step for a whole loop, and then take twice as long.
const MAX_CHANGE: f64 = 1.25;

/// The time of one call in each group.
type CallTimes = Vec<Nanos>;

pub struct EfficiencyRun<'a> {
    pub proxy: Proxy<'a>,
    pub recorder: &'a RunRecorder,
    pub request: &'a CheckRequest,
    pub hosts: &'a HostRanks,
}

impl EfficiencyRun<'_> {
    /// All ranks call this together, and rank 0 has the network. Says whether it got to the end.
    pub fn add_to(&self, network: Option<&mut Network>, prepared: &mut Prepared, rounds: u64) -> Result<bool, Stopped> {
        let Self { proxy, recorder, request, .. } = *self;
        let (world, numbers) = (proxy.world, self.hosts.numbers_in_file());
        let known = network.as_deref().zip(numbers.as_deref());
        let planned = known.map_or(Vec::new(), |(network, numbers)| splits(network, numbers));
        let asked = Vec::from_iter(planned.iter().map(|&(split, _)| split));
        let (asked, mut progress) = (world.broadcast(Rank::ROOT, &asked), ProgressLine::new(world));
        let name = proxy.settings.backend.name().to_owned();
        let mut library = LibraryProfile { name, by_netcheck: true, ..LibraryProfile::default() };
        for (number, &split) in asked.iter().enumerate() {
            progress.show("Group", number as u64 + 1, Some(asked.len() as u64));
            let (group, bytes) = (group_through(world.rank(), split.stride, split.size), proxy.settings.buffer_bytes);
            prepared.schedule = Arc::new(agree(world, CallSchedule::new(largest_round(group, bytes), bytes))?);
            let mut backend = proxy.connect(prepared, None)?;
            let mut transfers = Transfers { proxy, backend: &mut backend, recorder, group, rounds };
            for &op in &request.sweep.ops {
                let Some(sizes) = self.over_sizes(&mut transfers, split, op) else { return Ok(false) };
                if let Some((network, numbers)) = known.filter(|_| !sizes.is_empty()) {
                    let times = GroupTimes { op, groups: split.groups(numbers), sizes };
                    let curves = planned[number].1.iter().map(|&shape| times.efficiency(network, shape).clamped());
                    library.efficiency.extend(curves);
                }
            }
            if split.size == world.size() {
                (library.send_buffer_bytes, library.exchanges_in_turns) =
                    self.messages(&mut transfers, network.as_deref());
            }
        }
        if let Some(network) = network.filter(|_| !asked.is_empty()) {
            network.library = Some(library);
        }
        Ok(true)
    }

    /// Libraries go by a member's share in all but an all-reduce, so that is what is a power of two.
    fn sizes(&self, op: OpKind, members: u32) -> Vec<u64> {
        let parts = if op == OpKind::AllReduce { 1 } else { u64::from(members) };
        let whole = |bytes: &u64| (bytes / parts).max(ELEMENT).next_power_of_two() * parts;
        distinct(self.request.sweep.sizes.iter().map(whole).filter(|&bytes| bytes <= self.proxy.settings.buffer_bytes))
    }

    /// `None` once the run has been told to stop.
    fn over_sizes(&self, transfers: &mut Transfers<'_>, split: RankSplit, op: OpKind) -> Option<Vec<(u64, CallTimes)>> {
        let (seconds, mut rows) = (self.request.seconds, Vec::<(u64, CallTimes)>::new());
        // A call straight after another, or after the barrier, puts two ranks out of step, which the compute of a job
        // prevents. More ranks get so within one call, and stay so.
        let (pause, fewest) = if split.size == 2 { (seconds.scaled(PAUSE), 1) } else { (Nanos::ZERO, MIN_CALLS) };
        for bytes in self.sizes(op, split.size) {
            if self.proxy.world.any(self.recorder.wants_stop()) {
                return None;
            }
            let mut run = |calls: usize| time_calls(transfers, split, pause, vec![collective(op, bytes); calls]);
            let expected = rows.last().map(|(before, times)| mean_length(times).scaled(bytes as f64 / *before as f64));
            // A library may connect on the first call of a size. Beside a long call, that is nothing.
            let once =
                expected.filter(|&time| time > seconds.scaled(SIZE_TIME)).unwrap_or_else(|| mean_length(&run(1)));
            let calls = ((seconds.scaled(SIZE_TIME).0 / once.0) as usize).clamp(fewest, MAX_CALLS);
            let mut tries = vec![run(calls)];
            let (first, expected) = (mean_length(&tries[0]), expected.unwrap_or(once));
            let is_odd = first.max(expected) > first.min(expected).scaled(MAX_CHANGE);
            if is_odd && first.scaled(calls as f64) < seconds.scaled(LONGEST_TRIES) {
                tries.extend((1..TRIES).map(|_| run(calls)));
            }
            tries.sort_by_key(|times| mean_length(times));
            let usual = tries.swap_remove(tries.len() / 2);
            let is_last = self.request.sweep.may_end_early && mean_length(&usual) > seconds.scaled(LONGEST_CALL);
            rows.push((bytes, usual));
            if is_last {
                break;
            }
        }
        Some(rows)
    }

    /// One rank sends to another host, and the two then exchange as much, as in a pipeline. Gives what was still on its
    /// way when the send ended, and whether all that took nearer three messages' time than two.
    fn messages(&self, transfers: &mut Transfers<'_>, network: Option<&Network>) -> (u64, bool) {
        let Self { proxy: Proxy { world, settings, .. }, request, .. } = *self;
        let bytes = network.map(|network| (network.between_hosts.bandwidth_gb_s * request.seconds.as_f64()) as u64);
        let asked = self.hosts.two_on_two_hosts().zip(bytes.map(|bytes| bytes.clamp(ELEMENT, settings.buffer_bytes)));
        let Some((pair, bytes)) = world.broadcast(Rank::ROOT, &asked) else { return (0, false) };
        let (side, elements) = (pair.iter().position(|&rank| rank == world.rank()), bytes / ELEMENT);
        let tries = Vec::from_iter((0..TRIES).map(|_| {
            let (mut own, mut times) = ([1; 4], [1; 4]);
            transfers.begin_round();
            if let Some(side) = side {
                let exchange = Traffic::Exchange { peer: pair[1 - side], send: elements, recv: elements };
                let spans = transfers.run(&[message(side == 0, pair[1 - side], elements), exchange]);
                (own[side], own[2 + side]) = (spans[0].length().0, (spans[1].end - spans[0].start).0);
            }
            world.max(&own, &mut times);
            let [sent, received, first, second] = times.map(|time| time as f64);
            ((bytes as f64 * (1.0 - sent / received)) as u64, first.max(second) > 2.5 * received)
        }));
        let (buffers, turns): (Vec<_>, Vec<_>) = tries.into_iter().unzip();
        median(buffers).zip(median(turns)).unwrap_or_default()
    }
}

/// All groups run them at once. Every rank gets all the times, which are those of each group's slowest member.
fn time_calls(transfers: &mut Transfers<'_>, split: RankSplit, pause: Nanos, calls: Vec<Traffic>) -> CallTimes {
    let world = transfers.proxy.world;
    sleep_until(transfers.begin_round() + pause, Nanos::ZERO);
    let (spans, mut own) = (transfers.run(&calls), vec![1; (world.size() / split.size) as usize]);
    own[split.group_of(world.rank())] += (spans[spans.len() - 1].end - spans[0].start).0 / spans.len() as i64;
    let mut slowest = own.clone();
    world.max(&own, &mut slowest);
    slowest.into_iter().map(Nanos).collect()
}
