//! The meters in a run's traces, and the work of the ranks that each serves.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::activity::ActivityBins;
use super::attribute::{Energy, attribute};
use super::calls;
use super::meter_fit::{FittedMeter, fit_meters};
use super::metered::{MeasuredIterations, Metered};
use crate::import::Inputs;
use crate::import::native::{file_of, incomplete, missing, open_run};
use crate::trace::native::{EnergyRecord, Layout, MeterRecord, RECORDED, Repetitions, Sequence, Tick, TraceFile};
use crate::units::{Nanos, Span};

/// `None` unless `inputs` are of a run with `--energy`.
pub fn load(inputs: &Inputs) -> Result<Option<Energy>> {
    let Some(paths) = inputs.native_files() else { return Ok(None) };
    let (files, mut caveats) = inputs.in_users_terms(open_run(paths, TraceFile::open))?;
    if files.iter().all(|file| file.energy.is_empty()) {
        return Ok(None);
    }
    caveats.extend(incomplete(&files).chain(missing(&files)));
    caveats.append(inputs.skipped());
    inputs.rename_warnings(&mut caveats.warnings);
    let meters = inputs.in_users_terms(EnergyRun::of(&files).and_then(|run| run.fitted_meters()))?;
    attribute(&meters, files[0].header.world_size, caveats.warnings).map(Some)
}

struct EnergyRun<'a> {
    files: &'a [TraceFile],
    /// The slowest rank's time in each iteration that all ranks recorded.
    slowest: Vec<Nanos>,
}

impl<'a> EnergyRun<'a> {
    fn of(files: &'a [TraceFile]) -> Result<Self> {
        if files[0].header.mode == RECORDED {
            return Ok(Self { files, slowest: Vec::new() });
        }
        let shortest = files.iter().min_by_key(|file| file.iterations).expect("a run has files");
        ensure!(
            shortest.iterations > 0,
            "{} holds no whole iteration. Copy it again, or leave it out",
            shortest.path.display()
        );
        let longer = |a: Vec<Nanos>, b: Vec<Nanos>| Ok(a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect());
        let slowest = files.par_iter().map(iteration_lengths).try_reduce_with(longer).expect("a run has files")?;
        Ok(Self { files, slowest })
    }

    /// Only a few sets of meters are in memory at a time.
    fn fitted_meters(&self) -> Result<Vec<FittedMeter>> {
        let of_readers = self.files.par_iter().map(|reader| self.fitted_meters_of(reader));
        Ok(of_readers.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn fitted_meters_of(&self, reader: &TraceFile) -> Result<Vec<FittedMeter>> {
        let mut fitted = Vec::new();
        for alike in meters_of(reader)?.chunk_by(|a, b| a.0.ranks == b.0.ranks) {
            fitted.extend(fit_meters(&self.metered(reader, alike.to_vec())?));
        }
        Ok(fitted)
    }

    /// The ranks of one meter are on one host, so their times need no aligning.
    fn metered(&self, reader: &TraceFile, meters: Vec<(MeterRecord, Vec<Tick>)>) -> Result<Metered> {
        let served: Vec<&TraceFile> = meters[0].0.ranks.iter().filter_map(|&rank| file_of(self.files, rank)).collect();
        if reader.header.mode == RECORDED {
            return calls::metered(reader, &served, meters);
        }
        let mut iterations = MeasuredIterations::default();
        each_iteration(reader, self.slowest.len(), |_, whole, _| {
            iterations.add(whole.start, self.slowest[iterations.count as usize]);
        })?;
        let mut start = iterations.span.start;
        each_record(reader, |record| start = record.unmeasured.iter().map(|s| s.start_ns).fold(start, Nanos::min))?;
        let mut activity = ActivityBins::starting_at(start);
        for file in &served {
            each_record(file, |record| {
                record
                    .unmeasured
                    .iter()
                    .for_each(|stretch| activity.add(stretch.op, stretch.span(), stretch.active_ns));
            })?;
            each_iteration(file, self.slowest.len(), |sequence, _, spans| {
                let launched = sequence.in_order().zip(spans).filter(|(op, _)| !op.fused);
                launched.for_each(|(op, &span)| activity.add_measured(op.op, span));
            })?;
        }
        // Iterations that some trace has lost were no rest.
        if served.iter().any(|file| file.iterations > iterations.count) {
            activity.known.end = activity.known.end.min(iterations.span.end);
        }
        Ok(Metered { meters, activity, ranks: served.len().max(1), iterations })
    }
}

fn iteration_lengths(file: &TraceFile) -> Result<Vec<Nanos>> {
    let mut lengths = Vec::new();
    each_iteration(file, usize::MAX, |_, whole, _| lengths.push(whole.length()))?;
    Ok(lengths)
}

fn meters_of(file: &TraceFile) -> Result<Vec<(MeterRecord, Vec<Tick>)>> {
    let mut meters: Vec<(MeterRecord, Vec<Tick>)> = Vec::new();
    each_record(file, |record| {
        meters.extend(record.meters.into_iter().map(|meter| (meter, Vec::new())));
        meters.iter_mut().zip(record.ticks).for_each(|((_, ticks), more)| ticks.extend(more));
    })?;
    let ascends = |ticks: &[Tick]| ticks.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1);
    ensure!(
        meters.iter().all(|(_, ticks)| ascends(ticks)),
        "cannot use {}: a meter runs backwards",
        file.path.display()
    );
    Ok(meters)
}

fn each_record(file: &TraceFile, mut visit: impl FnMut(EnergyRecord)) -> Result<()> {
    file.energy_records().try_for_each(|record| record.map(&mut visit))
}

fn each_iteration(file: &TraceFile, mut most: usize, mut visit: impl FnMut(&Sequence, Span, &[Span])) -> Result<()> {
    let layouts: Vec<Layout> = file.sequences.iter().map(Layout::new).collect();
    for block in &file.blocks {
        let mut read = || -> Result<()> {
            let sequence = block.sequence as usize;
            let mut repetitions = Repetitions::new(&layouts[sequence], &block.place.read_body(&file.path)?)?;
            while most > 0
                && let Some((whole, spans)) = repetitions.next()?
            {
                visit(&file.sequences[sequence], whole, spans);
                most -= 1;
            }
            Ok(())
        };
        read().with_context(|| block.place.unusable(&file.path))?;
    }
    Ok(())
}
