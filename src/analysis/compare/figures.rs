//! One run's figures, iteration by iteration.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::Run;
use super::iterations::{self, Beat};
use super::sample::Sample;
use crate::analysis::sweep::each_collective;
use crate::trace::summary::Summary;
use crate::trace::{Timeline, Warning, Work};
use crate::units::{Nanos, OpKind, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    IterationNs,
    ExposedNs,
    SkewNs,
    BusbwGbS,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    pub metric: Metric,
    /// Of a bandwidth.
    pub collective: Option<String>,
}

impl Key {
    pub const ITERATION: Self = Self::of(Metric::IterationNs);

    const fn of(metric: Metric) -> Self {
        Self { metric, collective: None }
    }

    fn busbw(collective: String) -> Self {
        Self { metric: Metric::BusbwGbS, collective: Some(collective) }
    }
}

#[derive(Default)]
pub struct Figures {
    pub ranks: usize,
    /// The name, group size and message size of each of the first rank's collectives.
    pub traffic: BTreeSet<(String, usize, Option<u64>)>,
    pub samples: BTreeMap<Key, Sample>,
    /// Whether its own rhythm differs from that by which it was cut.
    pub is_off_beat: bool,
    pub warnings: Vec<Warning>,
}

impl Figures {
    pub fn of(run: &Run, beat: &mut Option<Beat>) -> Result<Self> {
        let mut figures = Self::default();
        if let Some(timeline) = &run.timeline {
            figures.add_timeline(timeline, beat)?;
        }
        match (&run.summary, &run.timeline) {
            (Some(summary), _) => figures.add_summary(summary),
            (None, Some(timeline)) if timeline.work != Work::Profiled => {
                figures.set(Metric::IterationNs, iterations::slowest_times(timeline)?.into_iter());
            }
            (None, _) => {}
        }
        Ok(figures)
    }

    fn set(&mut self, metric: Metric, each: impl Iterator<Item = Nanos>) {
        self.samples.extend(Sample::mean_of(each.map(Nanos::as_f64).collect()).map(|sample| (Key::of(metric), sample)));
    }

    fn add_summary(&mut self, summary: &Summary) {
        self.ranks = summary.world_size as usize;
        self.set(Metric::IterationNs, summary.iteration_ns.iter().copied());
        self.set(
            Metric::ExposedNs,
            summary.iteration_ns.iter().map(|time| time.since(summary.compute_ns + summary.bubble_ns)),
        );
        for row in &summary.collectives {
            let op = if row.op.is_point_to_point() { OpKind::SendRecv } else { row.op };
            if let Some(busbw) = row.busbw_gb_s {
                self.samples
                    .entry(Key::busbw(format!("{} ({})", op.name(), row.group)))
                    .or_insert(Sample::new(busbw, Vec::new()));
            }
        }
    }

    fn add_timeline(&mut self, timeline: &Timeline, beat: &mut Option<Beat>) -> Result<()> {
        self.ranks = timeline.world_size.map_or(timeline.tracks.len(), |size| size as usize);
        let (borders, is_off_beat) = iterations::borders(timeline, beat)?;
        self.is_off_beat = is_off_beat;
        let whole = || borders.windows(2);
        // A proxy's first and last iterations have no border outside them, and are whole all the same.
        let is_profile = timeline.work == Work::Profiled;
        let counted = if is_profile { 1..borders.len() } else { 0..borders.len() + 1 };
        if is_profile {
            self.set(Metric::IterationNs, whole().map(|pair| pair[1].at - pair[0].at));
            self.set(Metric::ExposedNs, whole().map(|pair| pair[1].blocked - pair[0].blocked));
        }

        // Where nothing was matched, as before some rank's capture began, the skew is unknown.
        let mut skews = vec![None::<Nanos>; borders.len() + 1];
        // Bytes on the bus, and time, in each iteration.
        let mut transfers: BTreeMap<u32, Vec<(f64, f64)>> = BTreeMap::new();
        let (mut traffic, lacking) = (BTreeSet::new(), timeline.groups_lacking_members());
        // With some of a name's collectives left out, the rest would pass for all.
        let mut spoiled = BTreeSet::new();
        let matched = each_collective(timeline, Span::ALWAYS, |collective| {
            let iteration = borders.partition_point(|border| border.at <= collective.latest.span.start);
            *skews[iteration].get_or_insert_default() += collective.skew();
            if collective.members[0].track == 0 {
                let (op, size) = (collective.op, timeline.groups[collective.group as usize].ranks.len());
                traffic.insert((op.name, size, op.bytes.filter(|_| op.kind != OpKind::AllToAll)));
                spoiled.extend(lacking[collective.group as usize].then_some(op.name));
                if let Some(bytes) = op.bytes {
                    let (sent, time) =
                        &mut transfers.entry(op.name).or_insert_with(|| vec![(0.0, 0.0); skews.len()])[iteration];
                    *sent += bytes as f64 * op.kind.bus_factor(size as u32);
                    *time += collective.shortest().as_f64();
                }
            }
        })?;
        self.warnings.extend(matched.warning());
        self.traffic =
            traffic.into_iter().map(|(name, size, bytes)| (timeline.names.get(name).to_owned(), size, bytes)).collect();
        if timeline.warnings.iter().any(Warning::leaves_job_partial) {
            let why = "a part of a job is unseen, so its skew is left out, and so is the bandwidth of groups that lack a member";
            self.warnings.push(Warning::TooLittleEvidence(why.to_owned()));
        } else if !self.traffic.is_empty() {
            self.set(Metric::SkewNs, counted.filter_map(|iteration| skews[iteration]));
        }
        transfers.retain(|name, _| !spoiled.contains(name));
        for (name, mut each) in transfers {
            each.retain(|(_, time)| *time > 0.0);
            if let Some((sent, time)) = each.iter().copied().reduce(|a, b| (a.0 + b.0, a.1 + b.1)) {
                let sample = Sample::new(sent / time, each.iter().map(|(sent, time)| sent / time).collect());
                self.samples.insert(Key::busbw(timeline.names.get(name).to_owned()), sample);
            }
        }
        Ok(())
    }
}
