//! The bulk of a page's data: integers as zigzag varints, gzipped, in Base64. page/data.js reads them in this order.

use std::io::Write;

use anyhow::Result;
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use integer_encoding::VarInt;
use rustc_hash::FxHashMap;

use crate::analysis::overview::{KeptEvent, Overview, TrackView};
use crate::trace::{Op, Timeline};
use crate::units::Nanos;

const NONE: i64 = -1;

#[derive(Default)]
struct Numbers(Vec<u8>);

impl Numbers {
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

/// The text, and the ops that its events refer to. Times count from the start of the extent.
pub fn pack<'a>(timeline: &'a Timeline, overview: &Overview) -> Result<(String, Vec<&'a Op>)> {
    let mut numbers = Numbers::default();
    let base = overview.extent.start;

    let collectives = || overview.collectives.iter();
    numbers.add([overview.collectives.len() as i64]);
    numbers.add_steps(base, collectives().map(|one| one.latest));
    numbers.add(collectives().map(|one| (one.latest - one.earliest).0));
    numbers.add(collectives().map(|one| one.name.into()));
    numbers.add(collectives().map(|one| one.group.into()));
    numbers.add(collectives().map(|one| one.index as i64));
    numbers.add(collectives().map(|one| one.members as i64));
    numbers.add(collectives().map(|one| one.last_track.map_or(NONE, i64::from)));

    let (mut ops, mut places) = (Vec::new(), FxHashMap::default());
    for (track, view) in timeline.tracks.iter().zip(&overview.tracks) {
        binned(&mut numbers, overview, view);
        numbers.add([view.covered.len() as i64, view.kept.len() as i64]);
        numbers.add_steps(base, view.covered.iter().flat_map(|span| [span.start, span.end]));
        numbers.add_steps(base, view.kept.iter().map(|one| one.span.start));
        numbers.add(view.kept.iter().map(|one| one.span.length().0));
        let place = |one: &KeptEvent| {
            let op = &track.ops[one.op as usize];
            *places.entry((op.name, op.kind, op.stream, op.bytes)).or_insert_with(|| {
                ops.push(op);
                ops.len() as i64 - 1
            })
        };
        numbers.add(view.kept.iter().map(place));
        let collective = |one: &KeptEvent| Nanos(one.collective.map_or(NONE, i64::from));
        let communicates = |one: &&KeptEvent| track.ops[one.op as usize].kind.is_communication();
        numbers.add_steps(Nanos::ZERO, view.kept.iter().filter(communicates).map(collective));
    }

    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&numbers.0)?;
    Ok((base64::engine::general_purpose::STANDARD.encode(encoder.finish()?), ops))
}

fn binned(numbers: &mut Numbers, overview: &Overview, view: &TrackView) {
    for part in 0..4 {
        let shares = view.bins.iter().zip(0..).map(|(bin, at)| bin.shares(overview.bins.cell(at).length())[part]);
        numbers.add(shares.map(|share| (100.0 * share).round() as i64));
    }
    numbers.add(view.lateness.iter().map(|late| late.map_or(NONE, |late| late.0)));
}
