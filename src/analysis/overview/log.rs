//! A few bytes for each collective, so that those worth keeping can be chosen once the findings are known.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use anyhow::{Context, Result};
use integer_encoding::VarInt;
use tempfile::SpooledTempFile;

use super::thresholds::MAX_LOG_IN_MEMORY;
use super::view::KeptCollective;
use crate::analysis::sweep::Collective;
use crate::ids::{NameId, QueueId, TrackId};
use crate::trace::Timeline;
use crate::units::Nanos;

/// Records are written and read in blocks of about this many bytes, each after its length.
const BLOCK_BYTES: usize = 1 << 16;
const FIELDS: usize = 10;

pub struct CollectiveLog {
    file: SpooledTempFile,
    block: Vec<u8>,
    /// The last start of the record before, from which the next one's counts.
    latest: Nanos,
    /// Nothing can stop a sweep, so this waits until the log is read.
    failure: Option<io::Error>,
}

impl CollectiveLog {
    pub fn new() -> Self {
        Self::holding(MAX_LOG_IN_MEMORY)
    }

    /// More than so many bytes go to a temporary file.
    fn holding(bytes: usize) -> Self {
        Self { file: tempfile::spooled_tempfile(bytes), block: Vec::new(), latest: Nanos::ZERO, failure: None }
    }

    pub fn add(&mut self, timeline: &Timeline, collective: &Collective<'_>) {
        let (latest, members) = (collective.latest.span, collective.members);
        let end = members.iter().map(|member| member.span.end).fold(latest.end, Nanos::max);
        let fields: [i64; FIELDS] = [
            collective.op.queue.unwrap_or_default().0.into(),
            collective.latest.sequence.into(),
            collective.op.name.0.into(),
            collective.index as i64,
            members.len() as i64,
            latest.start.0.wrapping_sub(std::mem::replace(&mut self.latest, latest.start).0),
            collective.skew().0,
            (end - latest.start).0,
            if collective.latest_is_sure(timeline) { collective.latest.track.0.into() } else { -1 },
            collective.is_pair(timeline).into(),
        ];
        let (mut bytes, mut length) = ([0; 10 * FIELDS], 0);
        for field in fields {
            length += field.encode_var(&mut bytes[length..]);
        }
        self.block.extend_from_slice(&bytes[..length]);
        if self.block.len() >= BLOCK_BYTES {
            self.write_block();
        }
    }

    fn write_block(&mut self) {
        if self.failure.is_none() && !self.block.is_empty() {
            let length = (self.block.len() as u32).to_le_bytes();
            self.failure = self.file.write_all(&length).and_then(|()| self.file.write_all(&self.block)).err();
        }
        self.block.clear();
    }

    /// In order of last start.
    pub fn for_each(&mut self, timeline: &Timeline, visit: impl FnMut(KeptCollective)) -> Result<()> {
        self.write_block();
        self.failure.take().map_or_else(|| self.read(timeline, visit), Err).with_context(|| {
            let folder = std::env::temp_dir();
            format!("cannot use a temporary file in {}; set TMPDIR to a folder with room", folder.display())
        })
    }

    fn read(&mut self, timeline: &Timeline, mut visit: impl FnMut(KeptCollective)) -> io::Result<()> {
        self.file.rewind()?;
        let (mut file, mut block, mut latest) = (BufReader::new(&mut self.file), Vec::new(), Nanos::ZERO);
        while !file.fill_buf()?.is_empty() {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            block.resize(u32::from_le_bytes(length) as usize, 0);
            file.read_exact(&mut block)?;
            let mut rest = &block[..];
            while !rest.is_empty() {
                let [queue, sequence, name, index, members, later, skew, tail, last, is_pair] = take_fields(&mut rest)?;
                latest = Nanos(latest.0.wrapping_add(later));
                visit(KeptCollective {
                    key: (QueueId(queue as u32), sequence as u32),
                    name: NameId(name as u32),
                    group: timeline.group_of(QueueId(queue as u32)),
                    index: index as u64,
                    members: members as usize,
                    earliest: latest - Nanos(skew),
                    latest,
                    end: latest + Nanos(tail),
                    last_track: u32::try_from(last).ok().map(TrackId),
                    is_pair: is_pair != 0,
                });
            }
        }
        Ok(())
    }
}

fn take_fields(bytes: &mut &[u8]) -> io::Result<[i64; FIELDS]> {
    let mut fields = [0; FIELDS];
    for field in &mut fields {
        let (value, length) = i64::decode_var(bytes).ok_or(io::ErrorKind::InvalidData)?;
        (*field, *bytes) = (value, &bytes[length..]);
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::ExampleJob;
    use crate::analysis::sweep::each_collective;
    use crate::units::Span;

    #[test]
    fn a_log_that_outgrows_memory_reads_back_whole_and_twice() {
        let timeline = ExampleJob::new(2).steps(5_000, |job, _| job.compute(&[1, 3]).all_reduce(&[0, 1], 2));
        let mut log = CollectiveLog::holding(1_000);
        each_collective(&timeline, Span::ALWAYS, |collective| log.add(&timeline, collective)).unwrap();
        assert!(log.file.is_rolled());
        for _ in 0..2 {
            let mut count = 0;
            let read = log.for_each(&timeline, |one| {
                assert_eq!([one.earliest, one.latest, one.end], [1, 3, 5].map(|ms| Nanos::millis(5 * count + ms)));
                assert_eq!((one.index, one.members, one.last_track), (count as u64, 2, Some(TrackId(1))));
                count += 1;
            });
            assert_eq!((read.is_ok(), count), (true, 5_000));
        }
    }
}
