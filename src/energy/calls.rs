//! The work of a recorded program's ranks. Its whole run is measured, as one iteration, and all outside MPI is compute.

use anyhow::Result;

use super::activity::{ActivityBins, kind_index};
use super::metered::{MeasuredIterations, Metered};
use crate::import::native::calls_by_kind;
use crate::trace::native::{MeterRecord, Tick, TraceFile};
use crate::units::{Nanos, OpKind, Span};

/// `reader` has the meters, and `served` are the ranks of its host.
pub fn metered(reader: &TraceFile, served: &[&TraceFile], meters: Vec<(MeterRecord, Vec<Tick>)>) -> Result<Metered> {
    let mut rests = Vec::new();
    reader.energy_records().try_for_each(|record| record.map(|record| rests.extend(record.unmeasured)))?;
    let ranks = served.iter().map(|file| calls_by_kind(file)).collect::<Result<Vec<_>>>()?;
    let extents = || ranks.iter().filter_map(|calls| Some(calls.first()?.0.union(calls.last()?.0)));
    let mut run = extents().reduce(Span::union).unwrap_or_default();
    // What one record lacks was no rest, so a run that was cut off counts as far as all go.
    let is_cut_off = served.iter().any(|file| file.incomplete.is_some());
    if is_cut_off {
        let last_ticks = meters.iter().filter_map(|(_, ticks)| Some(ticks.last()?.0));
        run.end = extents().map(|extent| extent.end).chain(last_ticks).fold(run.end, Nanos::min).max(run.start);
    }
    let mut activity = ActivityBins::starting_at(rests.iter().map(|rest| rest.start_ns).fold(run.start, Nanos::min));
    rests.iter().filter(|_| !is_cut_off).for_each(|rest| activity.add(None, rest.span(), Nanos::ZERO));
    for calls in &ranks {
        for pair in calls.windows(2) {
            let (span, op) = pair[1];
            activity.add_measured(OpKind::Compute, run.nearest_to(Span { start: pair[0].0.end, end: span.start }));
            activity.add_measured(
                op.filter(|&op| kind_index(op).is_some()).unwrap_or(OpKind::Unknown),
                run.nearest_to(span),
            );
        }
    }
    let mut iterations = MeasuredIterations::default();
    iterations.add(run.start, run.length());
    Ok(Metered { meters, activity, ranks: served.len().max(1), iterations })
}
