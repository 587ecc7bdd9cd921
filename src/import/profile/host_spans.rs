//! Which spans of a host are kept: those that may tell why its device was idle.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::thresholds::MAX_SPANNED_SHARE;
use crate::trace::RecordedTrack;
use crate::units::Span;

/// How the names of NCCL's, Gloo's and MPI's own ranges begin. They are the communication, and no reason for idling.
const LIBRARY_PREFIXES: [&str; 3] = ["nccl", "gloo:", "MPI_"];

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct NamedSpan {
    pub span: Span,
    pub name: Arc<str>,
}

/// Holds each name once.
#[derive(Default)]
pub struct SpanNames(FxHashSet<Arc<str>>);

impl SpanNames {
    /// `None` if it has no name, or is a communication library's.
    pub fn named(&mut self, span: Span, name: &str) -> Option<NamedSpan> {
        if name.is_empty() || LIBRARY_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return None;
        }
        if !self.0.contains(name) {
            self.0.insert(name.into());
        }
        Some(NamedSpan { span, name: self.0.get(name)?.clone() })
    }
}

/// Drops those around a whole step, such as the script's outer frames. Length does not tell them, since a checkpoint
/// may take longer than many steps. The track's events and steps are in order.
pub fn drop_outer(RecordedTrack { host_spans, steps, events, .. }: &mut RecordedTrack) {
    let holds_step = |span: Span| {
        let next = steps.get(steps.partition_point(|step| step.span.start < span.start));
        next.is_some_and(|step| step.span.end <= span.end)
    };
    let holds_most_events = |span: Span| {
        let before = |time| events.partition_point(|event| event.span.start < time) as f64;
        before(span.end) - before(span.start) > MAX_SPANNED_SHARE * events.len() as f64
    };
    let is_outer = |span| if steps.is_empty() { holds_most_events(span) } else { holds_step(span) };
    host_spans.revise(|span| (!is_outer(span)).then_some(span));
}
