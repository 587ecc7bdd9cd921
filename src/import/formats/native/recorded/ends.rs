//! A call that completes several operations returns when the last of them is done, and tells no other's end.
//!
//! Were all given that end, the time in which it waited for one late rank would count as the transfer of the others. So
//! each of the others ends earlier, by as long as the call went on waiting for ranks that came after its own.

use rustc_hash::FxHashMap;

use crate::ids::{QueueId, TiVec, TrackId, ti_vec};
use crate::trace::{Event, Events, Timeline, Track};
use crate::units::Nanos;

/// An event, and the start of the call in which it ended.
pub type AwaitedEvent = (Event, Nanos);

/// Gives the tracks their events, which come in order of start.
pub fn settle(timeline: &mut Timeline, all: TiVec<TrackId, Vec<AwaitedEvent>>) {
    // When the last member of each collective began it, on the first track's clock.
    let mut last_starts: TiVec<QueueId, Vec<Nanos>> = ti_vec![Vec::new(); timeline.queues.len()];
    for (track, events) in timeline.tracks.iter().zip(&all) {
        for (event, queue) in events.iter().filter_map(|(event, _)| Some((event, track.ops[event.op].queue?))) {
            let (starts, place) = (&mut last_starts[queue], event.sequence as usize);
            starts.resize(starts.len().max(place + 1), Nanos::MIN);
            starts[place] = starts[place].max(track.clock.aligned(event.span.start));
        }
    }
    for (track, events) in timeline.tracks.iter_mut().zip(all) {
        track.events = Events::Loaded(settled(track, &events, &last_starts));
    }
}

fn settled(track: &Track, events: &[AwaitedEvent], last_starts: &TiVec<QueueId, Vec<Nanos>>) -> Vec<Event> {
    // For how long its call waited for its last member. One that came after the call's end was not waited for.
    let waited = |&(event, awaited_from): &AwaitedEvent| {
        let last_start = last_starts[track.ops[event.op].queue?][event.sequence as usize];
        let last_start = last_start + track.clock.ahead_at_aligned(last_start);
        Some(if last_start <= event.span.end { last_start.since(awaited_from) } else { Nanos::ZERO })
    };
    let mut longest = FxHashMap::<(Nanos, Nanos), Nanos>::default();
    for (one, waited) in events.iter().filter_map(|one| Some((one, waited(one).filter(|&time| time > Nanos::ZERO)?))) {
        let longest = longest.entry((one.1, one.0.span.end)).or_default();
        *longest = waited.max(*longest);
    }
    Vec::from_iter(events.iter().map(|one @ &(mut event, awaited_from)| {
        if let Some((longest, own)) = longest.get(&(awaited_from, event.span.end)).zip(waited(one)) {
            event.span.end = (event.span.end - longest.since(own)).max(event.span.start);
        }
        event
    }))
}
