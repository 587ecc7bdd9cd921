//! A rank's own time in a step: its compute and idle time, without the time that it waited for communication.

use crate::units::{Nanos, Span};

pub struct OwnTime {
    period: Span,
    /// Apart and in order, each with the waiting before it.
    waits: Vec<(Span, Nanos)>,
}

impl OwnTime {
    pub fn new(period: Span, waits: impl IntoIterator<Item = Span>) -> Self {
        let mut spans = Vec::from_iter(waits.into_iter().map(|wait| period.nearest_to(wait)));
        spans.sort_unstable_by_key(|wait| wait.start);
        let apart = spans.into_iter().scan((period.start, Nanos::ZERO), |(covered, waited), wait| {
            let added = (Span { start: wait.start.max(*covered), end: wait.end.max(*covered) }, *waited);
            (*covered, *waited) = (added.0.end, *waited + added.0.length());
            Some(added)
        });
        Self { period, waits: apart.collect() }
    }

    /// How much of it has passed by `time`.
    pub fn by(&self, time: Nanos) -> Nanos {
        let time = time.min(self.period.end).max(self.period.start);
        let begun = &self.waits[..self.waits.partition_point(|(wait, _)| wait.start < time)];
        let waited = begun.last().map_or(Nanos::ZERO, |&(wait, before)| before + (time.min(wait.end) - wait.start));
        time - self.period.start - waited
    }
}

/// On the line through `points`, which ascend in their first value. It is level beyond them, and 0 if there are none.
pub fn interpolated(points: &[(Nanos, Nanos)], at: Nanos) -> Nanos {
    let (before, after) = points.split_at(points.partition_point(|point| point.0 <= at));
    match (before.last(), after.first()) {
        (Some(&(from, low)), Some(&(to, high))) => {
            low + (high - low).scaled((at - from).as_f64() / (to - from).as_f64())
        }
        (before, after) => before.or(after).map_or(Nanos::ZERO, |point| point.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_count_once_and_only_within_the_step() {
        let span = |(start, end)| Span { start: Nanos(start), end: Nanos(end) };
        let own = OwnTime::new(span((100, 200)), [(150, 170), (90, 110), (140, 160), (195, 300)].map(span));
        assert_eq!([0, 110, 130, 155, 180, 999].map(|time| own.by(Nanos(time)).0), [0, 0, 20, 30, 40, 55]);
    }
}
