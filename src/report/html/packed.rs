//! The bulk of a page's data: integers as zigzag varints. page/data.js reads them in this order.

use integer_encoding::VarInt;

use crate::analysis::overview::{KeptEvent, Overview, TrackView};
use crate::ids::{NameId, StreamId};
use crate::numbering::Numbering;
use crate::trace::Timeline;
use crate::units::{Nanos, OpKind};

const NONE: i64 = -1;

/// What the page shows of an op, and so shares between ranks.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PageOp {
    pub name: NameId,
    pub kind: OpKind,
    pub stream: StreamId,
    pub bytes: Option<u64>,
}

#[derive(Default)]
struct Varints(Vec<u8>);

impl Varints {
    fn add(&mut self, numbers: impl IntoIterator<Item = i64>) {
        let mut bytes = [0; 10];
        for number in numbers {
            let length = number.encode_var(&mut bytes);
            self.0.extend_from_slice(&bytes[..length]);
        }
    }

    /// Each as its distance from the one before.
    fn add_steps(&mut self, from: Nanos, times: impl Iterator<Item = Nanos>) {
        self.add(times.scan(from, |last, time| Some((time - std::mem::replace(last, time)).0)));
    }
}

/// The bytes, and the ops that its events refer to. Times count from the start of the bins.
pub fn pack(timeline: &Timeline, overview: &Overview) -> (Vec<u8>, Vec<PageOp>) {
    let mut numbers = Varints::default();
    let base = overview.bins.span.start;

    let collectives = || overview.collectives.iter();
    numbers.add([overview.collectives.len() as i64]);
    numbers.add_steps(base, collectives().map(|one| one.latest));
    numbers.add(collectives().map(|one| (one.latest - one.earliest).0));
    numbers.add(collectives().map(|one| one.name.0.into()));
    numbers.add(collectives().map(|one| one.group.0.into()));
    numbers.add(collectives().map(|one| one.index as i64));
    numbers.add(collectives().map(|one| one.members as i64));
    numbers.add(collectives().map(|one| one.last_track.map_or(NONE, |track| track.0.into())));

    let mut ops = Numbering::<usize, PageOp>::default();
    for (track, view) in timeline.tracks.iter().zip(&overview.tracks) {
        binned(&mut numbers, overview, view);
        numbers.add([view.covered.len() as i64, view.kept.len() as i64]);
        numbers.add_steps(base, view.covered.iter().flat_map(|span| [span.start, span.end]));
        numbers.add_steps(base, view.kept.iter().map(|one| one.span.start));
        numbers.add(view.kept.iter().map(|one| one.span.length().0));
        numbers.add(view.kept.iter().map(|one| {
            let op = &track.ops[one.op];
            ops.number(PageOp { name: op.name, kind: op.kind, stream: op.stream, bytes: op.bytes }) as i64
        }));
        let id = |one: &KeptEvent| overview.kept_ids.get(&one.key?);
        let collective = |one: &KeptEvent| Nanos(id(one).map_or(NONE, |id| id.0.into()));
        let communicates = |one: &&KeptEvent| track.ops[one.op].kind.is_communication();
        numbers.add_steps(Nanos::ZERO, view.kept.iter().filter(communicates).map(collective));
    }
    (numbers.0, ops.keys.raw)
}

fn binned(numbers: &mut Varints, overview: &Overview, view: &TrackView) {
    for part in 0..4 {
        let shares = view.bins.iter().zip(0..).map(|(bin, at)| bin.shares(overview.bins.cell(at).length())[part]);
        numbers.add(shares.map(|share| (100.0 * share).round() as i64));
    }
    numbers.add(view.lateness.iter().map(|late| late.map_or(NONE, three_digits)));
}

/// A time's first three digits, plus 1,000 times the number of those that are rounded off.
fn three_digits(time: Nanos) -> i64 {
    let dropped = time.0.max(1).ilog10().saturating_sub(2);
    match (time.as_f64() / 10f64.powi(dropped as i32)).round() as i64 {
        1_000 => 1_000 * i64::from(dropped + 1) + 100,
        digits => 1_000 * i64::from(dropped) + digits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lateness_is_rounded_to_three_digits() {
        let times = [0, 7, 999, 1_000, 1_234_567, 999_600].map(Nanos);
        assert_eq!(times.map(three_digits), [0, 7, 999, 1_100, 4_123, 4_100]);
    }
}
