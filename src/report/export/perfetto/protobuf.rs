//! Perfetto's own format: a series of `TracePacket`s. The numbers are those of its `perfetto_trace.proto`.

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::encoding::{Slice, SliceArgument, TraceEncoding, ViewerThread};
use crate::ids::StreamId;
use crate::report::export::proto::Proto;
use crate::trace::Warning;
use crate::units::{Nanos, Rank};

const TRACE_PACKET: u64 = 1;

mod packet {
    pub const TIMESTAMP: u64 = 8;
    pub const SEQUENCE_ID: u64 = 10;
    pub const TRACK_EVENT: u64 = 11;
    pub const INTERNED_DATA: u64 = 12;
    pub const SEQUENCE_FLAGS: u64 = 13;
    pub const TRACK_DESCRIPTOR: u64 = 60;
    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}

mod track {
    pub const UUID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const PROCESS: u64 = 3;
    pub const THREAD: u64 = 4;
    /// Within both `PROCESS` and `THREAD`.
    pub const PID: u64 = 1;
    pub const TID: u64 = 2;
    pub const THREAD_NAME: u64 = 5;
    pub const PROCESS_NAME: u64 = 6;
}

mod event {
    pub const CATEGORY_IIDS: u64 = 3;
    pub const ANNOTATIONS: u64 = 4;
    pub const TYPE: u64 = 9;
    pub const NAME_IID: u64 = 10;
    pub const TRACK_UUID: u64 = 11;
    pub const FLOW_IDS: u64 = 47;
    pub const SLICE_BEGIN: u64 = 1;
    pub const SLICE_END: u64 = 2;
    pub const INSTANT: u64 = 3;
}

mod annotation {
    pub const NAME_IID: u64 = 1;
    pub const BOOL: u64 = 2;
    pub const INT: u64 = 4;
    pub const STRING: u64 = 6;
}

/// The lists of `InternedData`, whose entries are all an id and a name.
#[derive(Clone, Copy)]
enum Interned {
    Category = 1,
    EventName = 2,
    AnnotationName = 3,
}

/// No process or thread has this id.
const WARNINGS_TRACK: u64 = 1 << 48;

/// Each name is sent once, with the first packet that uses it.
#[derive(Default)]
struct NameTables {
    ids: [FxHashMap<String, u64>; 3],
    unsent: Proto,
}

impl NameTables {
    fn id(&mut self, list: Interned, name: &str) -> u64 {
        let ids = &mut self.ids[list as usize - 1];
        if let Some(&id) = ids.get(name) {
            return id;
        }
        let id = ids.len() as u64 + 1;
        ids.insert(name.to_owned(), id);
        self.unsent.nested(list as u64, |entry| entry.number(1, id).bytes(2, name));
        id
    }

    fn describe(&mut self, event: &mut Proto, name: &str, category: &str, arguments: &[(&str, SliceArgument<'_>)]) {
        event.number(event::NAME_IID, self.id(Interned::EventName, name));
        event.number(event::CATEGORY_IIDS, self.id(Interned::Category, category));
        for (name, value) in arguments {
            event.nested(event::ANNOTATIONS, |annotation| {
                annotation.number(annotation::NAME_IID, self.id(Interned::AnnotationName, name));
                match *value {
                    SliceArgument::Number(number) => annotation.number(annotation::INT, number.cast_unsigned()),
                    SliceArgument::Flag(flag) => annotation.number(annotation::BOOL, flag.into()),
                    SliceArgument::Text(text) => annotation.bytes(annotation::STRING, text),
                }
            });
        }
    }
}

pub struct Protobuf<W> {
    out: W,
    buffer: Proto,
    names: NameTables,
}

/// Perfetto takes process 0 for the kernel's idle task.
fn pid(rank: Rank) -> u64 {
    u64::from(rank.0) + 1
}

impl<W: Write> Protobuf<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut trace = Self { out, buffer: Proto::default(), names: NameTables::default() };
        trace.packet(|packet, _| packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED))?;
        Ok(trace)
    }

    fn packet(&mut self, fill: impl for<'m> FnOnce(&'m mut Proto, &mut NameTables) -> &'m mut Proto) -> Result<()> {
        self.buffer.0.clear();
        self.buffer.nested(TRACE_PACKET, |packet| {
            fill(packet.number(packet::SEQUENCE_ID, 1), &mut self.names);
            match std::mem::take(&mut self.names.unsent.0) {
                unsent if unsent.is_empty() => packet,
                unsent => packet.bytes(packet::INTERNED_DATA, unsent),
            }
        });
        Ok(self.out.write_all(&self.buffer.0)?)
    }

    fn track(&mut self, id: u64, fill: impl FnOnce(&mut Proto) -> &mut Proto) -> Result<()> {
        self.packet(|packet, _| packet.nested(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, id))))
    }

    fn event(
        &mut self,
        at: Nanos,
        kind: u64,
        track: u64,
        fill: impl FnOnce(&mut Proto, &mut NameTables),
    ) -> Result<()> {
        self.packet(|packet, names| {
            packet.number(packet::TIMESTAMP, at.0.cast_unsigned()).number(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
            packet.nested(packet::TRACK_EVENT, |event| {
                fill(event.number(event::TYPE, kind).number(event::TRACK_UUID, track), names);
                event
            })
        })
    }
}

impl<W: Write> TraceEncoding for Protobuf<W> {
    fn process(&mut self, rank: Rank, name: &str) -> Result<()> {
        self.track(pid(rank), |track| {
            track.nested(track::PROCESS, |process| {
                process.number(track::PID, pid(rank)).bytes(track::PROCESS_NAME, name)
            })
        })
    }

    fn thread(&mut self, ViewerThread { rank, id }: ViewerThread, name: &str, _: StreamId) -> Result<()> {
        self.track(id, |track| {
            track.nested(track::THREAD, |thread| {
                thread.number(track::PID, pid(rank)).number(track::TID, id).bytes(track::THREAD_NAME, name)
            })
        })
    }

    fn slice(&mut self, slice: &Slice<'_>) -> Result<()> {
        self.event(slice.span.start, event::SLICE_BEGIN, slice.thread.id, |event, names| {
            names.describe(event, slice.name, slice.category, slice.arguments);
            if let Some(part) = slice.part {
                event.fixed64(event::FLOW_IDS, part.collective + 1);
            }
        })?;
        self.event(slice.span.end, event::SLICE_END, slice.thread.id, |_, _| ())
    }

    fn finish(&mut self, start: Nanos, warnings: &[Warning]) -> Result<()> {
        if !warnings.is_empty() {
            self.track(WARNINGS_TRACK, |track| track.bytes(track::NAME, "warnings"))?;
        }
        warnings.iter().try_for_each(|warning| {
            let name = format!("warning: {}", warning.kind.as_ref());
            self.event(start, event::INSTANT, WARNINGS_TRACK, |event, names| {
                names.describe(event, &name, "warning", &[("message", SliceArgument::Text(&warning.message))]);
            })
        })
    }
}
