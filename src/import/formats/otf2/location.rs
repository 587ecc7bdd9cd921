//! One location's calls, and the operations that they began.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::definitions::{Anchor, GlobalDefinitions, LocalDefinitions};
use super::records::{RecordFields, TIMESTAMP, each_record};
use crate::units::{Nanos, Span};

#[derive(Clone, Copy)]
pub enum RecordedTraffic {
    /// `op` is an `OTF2_CollectiveOp`, and the sizes are those sent and received.
    Collective { op: u8, bytes: [u64; 2] },
    /// `peer` is a rank in the communicator.
    Message { sends: bool, peer: u64, tag: u64, bytes: u64 },
}

pub struct LocationCall {
    pub region: u64,
    pub span: Span,
}

pub struct LocationOperation {
    /// The places of the calls that began it and that completed it.
    pub calls: [usize; 2],
    pub communicator: u64,
    pub traffic: RecordedTraffic,
}

#[derive(Default)]
pub struct LocationEvents {
    pub id: u64,
    /// In order of start.
    pub calls: Vec<LocationCall>,
    pub operations: Vec<LocationOperation>,
    pub has_clock_offsets: bool,
    pub is_whole: bool,
}

struct LocationReader<'a> {
    all: &'a GlobalDefinitions,
    own: LocalDefinitions,
    keeps_work: bool,
    found: LocationEvents,
    now: Nanos,
    /// The regions that it is in, each with its place among the calls if it is kept.
    open: Vec<Option<usize>>,
    /// The call that began each, and for a send the place of its operation.
    requests: FxHashMap<u64, (usize, Option<usize>)>,
}

impl LocationEvents {
    /// Regions outside MPI are kept if they are the rank's work, and not just functions that hold its calls.
    pub fn read(anchor: &Anchor, all: &GlobalDefinitions, location: u64, keeps_work: bool) -> Result<Self> {
        let own = LocalDefinitions::read(anchor, location)?;
        let found = Self { id: location, has_clock_offsets: own.offsets.len() > 1, ..Self::default() };
        let mut reader = LocationReader {
            all,
            own,
            keeps_work,
            found,
            now: Nanos::MIN,
            open: Vec::new(),
            requests: FxHashMap::default(),
        };
        let file = anchor.file_of(location, "evt");
        let is_whole =
            file.exists() && each_record(&file, anchor.event_chunk, true, |kind, fields| reader.add(kind, fields))?;
        // A call that never returned lasts as long as the record.
        reader.open.iter().flatten().for_each(|&call| reader.found.calls[call].span.end = reader.now);
        Ok(Self { is_whole, ..reader.found })
    }
}

impl LocationReader<'_> {
    fn add(&mut self, kind: u8, mut fields: RecordFields<'_>) -> Option<()> {
        match (kind, self.open.last().copied().flatten()) {
            (TIMESTAMP, _) => self.now = self.all.nanos(self.own.corrected(fields.full()?)).max(self.now),
            (12, within) => self.enter(self.own.region(fields.number()?), within),
            (13, _) => {
                self.open.pop().flatten().into_iter().for_each(|call| self.found.calls[call].span.end = self.now)
            }
            (_, Some(call)) => self.communicate(kind, fields, call)?,
            _ => {}
        }
        Some(())
    }

    /// One call of MPI may be made of others.
    fn enter(&mut self, region: u64, within: Option<usize>) {
        let (is_mpi, calls) = (self.all.region(region).1, &mut self.found.calls);
        let is_new = within.is_none() && (is_mpi || self.keeps_work);
        calls.extend(is_new.then_some(LocationCall { region, span: Span { start: self.now, end: self.now } }));
        self.open.push(if is_new { Some(calls.len() - 1) } else { within });
    }

    fn communicate(&mut self, kind: u8, mut fields: RecordFields<'_>, call: usize) -> Option<()> {
        const SEND: u8 = 14;
        const ISEND: u8 = 15;
        const ISEND_COMPLETE: u8 = 16;
        const IRECV_REQUEST: u8 = 17;
        const RECV: u8 = 18;
        const IRECV: u8 = 19;
        const COLLECTIVE_END: u8 = 23;
        const COLLECTIVE_REQUEST: u8 = 85;
        const COLLECTIVE_COMPLETE: u8 = 86;
        let (communicator, traffic) = match kind {
            SEND | ISEND | RECV | IRECV => {
                let [peer, communicator, tag, bytes] = fields.numbers()?;
                (communicator, RecordedTraffic::Message { sends: matches!(kind, SEND | ISEND), peer, tag, bytes })
            }
            COLLECTIVE_END | COLLECTIVE_COMPLETE => {
                let (op, [communicator, _root, sent, received]) = (fields.byte()?, fields.numbers()?);
                (communicator, RecordedTraffic::Collective { op, bytes: [sent, received] })
            }
            IRECV_REQUEST | COLLECTIVE_REQUEST => {
                return fields.number().map(|id| _ = self.requests.insert(id, (call, None)));
            }
            ISEND_COMPLETE => {
                let send = self.requests.remove(&fields.number()?).and_then(|(_, send)| send);
                send.into_iter().for_each(|send| self.found.operations[send].calls[1] = call);
                return Some(());
            }
            _ => return Some(()),
        };
        let mut began = call;
        match kind {
            ISEND => _ = self.requests.insert(fields.number()?, (call, Some(self.found.operations.len()))),
            IRECV | COLLECTIVE_COMPLETE => {
                began = self.requests.remove(&fields.number()?).map_or(call, |(began, _)| began)
            }
            _ => {}
        }
        let communicator = self.own.communicator(communicator);
        self.found.operations.push(LocationOperation { calls: [began, call], communicator, traffic });
        Some(())
    }
}
