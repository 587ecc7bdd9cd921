//! A report's rows in file order, however the file was saved.

use std::borrow::Cow;
use std::io::{self, Cursor, Read, Take};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;

use super::header::{self, CsvHeader, TimeColumn};
use super::number;
use super::thresholds::{COARSE_TIME, MIN_COARSE_STARTS};
use crate::ids::StreamId;
use crate::import::compression;
use crate::import::profile::limits::check_size;
use crate::text;
use crate::units::{Nanos, Span};

/// The header must lie within this many bytes.
const HEAD_BYTES: u64 = 256 << 10;
const MAX_ROW_BYTES: u64 = 4 << 20;

/// A kernel, a copy or a memset.
pub struct KernelRow<'a> {
    pub span: Span,
    pub device: u32,
    /// 0 where the file has none.
    pub stream: StreamId,
    /// With its arguments.
    pub name: &'a str,
    /// As it is written, such as `DP`. `None` for `NA` too.
    pub parallelism: Option<&'a str>,
    pub bytes: Option<u64>,
}

pub struct CsvRows {
    /// Its limit is renewed for each row.
    reader: csv::Reader<Take<Box<dyn Read>>>,
    header: CsvHeader,
    decimal_mark: Option<char>,
    record: StringRecord,
}

pub fn is_report(path: &Path) -> bool {
    let mut bytes = Vec::new();
    // Damage is for the importer to report, if what precedes it is a report.
    let _ = compression::open(path).and_then(|file| file.reader.take(HEAD_BYTES).read_to_end(&mut bytes));
    let head = io::read_to_string(text::decode(&bytes[..])).unwrap_or_default();
    CsvHeader::find(&head).is_some() || CsvHeader::lacks(&head).is_some()
}

impl CsvRows {
    pub fn open(path: &Path) -> Result<Self> {
        check_size(path)?;
        let (mut head, mut rest) = (Vec::new(), text::decode(compression::open_bounded(path)?.reader));
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        // It may end within a character.
        let whole = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let header = CsvHeader::find(whole).with_context(|| {
            let column = CsvHeader::lacks(whole).unwrap_or("Start");
            format!("it has no `{column}` column; keep the columns Start, Duration, Device and Name of the report")
        })?;
        for TimeColumn { title, power, .. } in [&header.start, &header.duration] {
            ensure!(power.is_some(), "its column `{title}` names no unit; add (ns), (us), (ms) or (s)");
        }
        head.drain(..header.offset);
        let times = cells_of(&head, header.delimiter, [header.start.index, header.duration.index]);
        let decimal_mark = number::decimal_mark_of_file(times, header.delimiter);
        ensure!(
            !are_coarse(&head, &header, decimal_mark),
            "its times are rounded to 10 us or more; make it again with `--timeunit ns`"
        );
        let text: Box<dyn Read> = Box::new(Cursor::new(head).chain(rest));
        let reader = header::reader(header.delimiter).from_reader(text.take(0));
        let mut rows = Self { reader, header, decimal_mark, record: StringRecord::new() };
        rows.advance()?;
        Ok(rows)
    }

    pub fn has_streams(&self) -> bool {
        self.header.stream.is_some()
    }

    /// The columns that labelling adds, and whether the file has each.
    pub fn label_columns(&self) -> [(&'static str, bool); 2] {
        [("Parallelism", self.header.parallelism.is_some()), ("Size(bytes)", self.header.bytes.is_some())]
    }

    pub fn next_row(&mut self) -> Result<Option<KernelRow<'_>>> {
        while let Some(line) = self.advance()? {
            // Blank rows, notes and totals.
            let is_number = self.cell(self.header.start.index).starts_with(|c: char| c.is_ascii_digit());
            if is_number || !self.cell(self.header.device).is_empty() {
                return self.row().map(Some).map_err(|error| anyhow!("line {line}: {error}"));
            }
        }
        Ok(None)
    }

    /// Reads a record, and says on which line it ends.
    fn advance(&mut self) -> Result<Option<u64>> {
        let first_line = self.header.lines_above + self.reader.position().line();
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        let found = self.reader.read_record(&mut self.record);
        ensure!(
            self.reader.get_ref().limit() > 0,
            "the row at line {first_line} is longer than {} MiB; look there for a quote that is never closed",
            MAX_ROW_BYTES >> 20
        );
        // The reader counts line feeds, and stops between the two bytes of a CRLF.
        let ends_line = self.header.ends_with_line_feed;
        let line = self.header.lines_above + self.reader.position().line() - u64::from(ends_line);
        Ok(found?.then_some(line.max(first_line)))
    }

    fn cell(&self, index: usize) -> &str {
        self.record.get(index).unwrap_or_default().trim()
    }

    fn filled(&self, index: Option<usize>) -> Option<&str> {
        let is_blank =
            |cell: &str| ["", "NA", "N/A", "#N/A", "None", "NaN"].iter().any(|s| s.eq_ignore_ascii_case(cell));
        index.map(|index| self.cell(index)).filter(|cell| !is_blank(cell))
    }

    fn number<T: TryFrom<i64>>(&self, title: &str, cell: &str, power: u32) -> Result<T> {
        let number = number::scaled(cell, power, self.decimal_mark);
        let number = number.and_then(|number| number.try_into().map_err(|_| "is out of range"));
        number.map_err(|why| anyhow!("{title} `{}` {why}", shortened(cell)))
    }

    fn row(&self) -> Result<KernelRow<'_>> {
        let CsvHeader { start, duration, .. } = &self.header;
        if self.cell(start.index) == start.title {
            bail!("the header is repeated; give each report in a file of its own");
        }
        let (name, device) = (self.cell(self.header.name), self.cell(self.header.device));
        ensure!(!name.is_empty(), "it has no Name, so the file is cut short or damaged; copy or export it again");
        ensure!(
            !name.contains(['\n', '\r']),
            "its Name spans lines, so a quote may be missing; copy or export it again"
        );
        // Such as `NVIDIA H100 (3)`.
        let device = device.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')).map_or(device, |(_, id)| id);
        let time = |column: &TimeColumn| self.number(&column.title, self.cell(column.index), column.power.unwrap_or(0));
        let (start, duration) = (Nanos(time(start)?), Nanos(time(duration)?));
        ensure!(duration >= Nanos::ZERO, "its duration is negative; copy or export the file again");
        Ok(KernelRow {
            span: Span { start, end: start + duration },
            device: self.number("Device", device, 0)?,
            stream: StreamId(self.filled(self.header.stream).map_or(Ok(0), |cell| self.number("Strm", cell, 0))?),
            name,
            parallelism: self.filled(self.header.parallelism),
            bytes: self.filled(self.header.bytes).map(|cell| self.number("Size(bytes)", cell, 0)).transpose()?,
        })
    }
}

/// Row by row, but for the last line of `head`, which may be cut within a number.
fn cells_of<const N: usize>(head: &[u8], delimiter: u8, columns: [usize; N]) -> impl Iterator<Item = String> {
    let whole_lines = &head[..head.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(0)];
    let rows = header::reader(delimiter).from_reader(whole_lines).into_records().flatten();
    rows.flat_map(move |row| columns.map(|column| row.get(column).map(str::to_owned))).flatten()
}

/// Only milliseconds and seconds are ever written so.
fn are_coarse(head: &[u8], header: &CsvHeader, mark: Option<char>) -> bool {
    let Some(power @ 6..) = header.start.power else { return false };
    let cells = cells_of(head, header.delimiter, [header.start.index]);
    let starts = Vec::from_iter(cells.filter_map(|cell| number::scaled(cell.trim(), power, mark).ok()));
    starts.len() >= MIN_COARSE_STARTS && starts.iter().all(|start| start % COARSE_TIME.0 == 0)
}

fn shortened(cell: &str) -> Cow<'_, str> {
    cell.char_indices().nth(40).map_or(Cow::Borrowed(cell), |(end, _)| Cow::Owned(format!("{}...", &cell[..end])))
}
