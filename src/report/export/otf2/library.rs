//! The part of libotf2 3 that writes an archive, behind safe types.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result, bail};

pub const UNDEFINED: u32 = u32::MAX;
pub const PARADIGM_MPI: u8 = 4;

const FILEMODE_WRITE: u8 = 0;
const SUBSTRATE_POSIX: u8 = 1;
const COMPRESSION_NONE: u8 = 1;
const FLUSH: u8 = 1;
const TYPE_STRING: u8 = 11;
/// A string, too, must fit a chunk.
pub const MAX_STRING_CHARS: usize = 1 << 16;
const LOCATION_GROUP_PROCESS: u8 = 1;
const LOCATION_CPU_THREAD: u8 = 1;
/// The library clears a whole chunk for each location.
const EVENT_CHUNK: u64 = 1 << 18;
/// A definition must fit one: the largest takes up to 5 bytes for each rank.
const DEFINITION_CHUNK: u64 = 1 << 20;

type VoidPtr = *mut c_void;
type ErrorCallback = extern "C" fn(VoidPtr, *const c_char, u64, *const c_char, c_int, *const c_char, VoidPtr) -> c_int;

#[repr(C)]
struct FlushCallbacks {
    before: extern "C" fn(VoidPtr, u8, u64, VoidPtr, bool) -> u8,
    after: Option<extern "C" fn(VoidPtr, u8, u64) -> u64>,
}

#[repr(C)]
union AttributeValue {
    string: u32,
    widest: u64,
}

#[rustfmt::skip]
unsafe extern "C" {
    fn OTF2_Error_RegisterCallback(callback: ErrorCallback, data: VoidPtr) -> Option<ErrorCallback>;
    fn OTF2_Error_GetDescription(code: c_int) -> *const c_char;
    fn OTF2_Archive_Open(folder: *const c_char, name: *const c_char, mode: u8, event_chunk: u64, definition_chunk: u64, substrate: u8, compression: u8) -> VoidPtr;
    fn OTF2_Archive_Close(archive: VoidPtr) -> c_int;
    fn OTF2_Archive_SetFlushCallbacks(archive: VoidPtr, callbacks: *const FlushCallbacks, data: VoidPtr) -> c_int;
    fn OTF2_Archive_SetSerialCollectiveCallbacks(archive: VoidPtr) -> c_int;
    fn OTF2_Archive_SetCreator(archive: VoidPtr, text: *const c_char) -> c_int;
    fn OTF2_Archive_SetDescription(archive: VoidPtr, text: *const c_char) -> c_int;
    fn OTF2_Archive_OpenEvtFiles(archive: VoidPtr) -> c_int;
    fn OTF2_Archive_CloseEvtFiles(archive: VoidPtr) -> c_int;
    fn OTF2_Archive_OpenDefFiles(archive: VoidPtr) -> c_int;
    fn OTF2_Archive_CloseDefFiles(archive: VoidPtr) -> c_int;
    fn OTF2_Archive_GetEvtWriter(archive: VoidPtr, location: u64) -> VoidPtr;
    fn OTF2_Archive_CloseEvtWriter(archive: VoidPtr, writer: VoidPtr) -> c_int;
    fn OTF2_Archive_GetDefWriter(archive: VoidPtr, location: u64) -> VoidPtr;
    fn OTF2_Archive_CloseDefWriter(archive: VoidPtr, writer: VoidPtr) -> c_int;
    fn OTF2_Archive_GetGlobalDefWriter(archive: VoidPtr) -> VoidPtr;
    fn OTF2_EvtWriter_Enter(writer: VoidPtr, attributes: VoidPtr, time: u64, region: u32) -> c_int;
    fn OTF2_EvtWriter_Leave(writer: VoidPtr, attributes: VoidPtr, time: u64, region: u32) -> c_int;
    fn OTF2_EvtWriter_MpiSend(writer: VoidPtr, attributes: VoidPtr, time: u64, receiver: u32, comm: u32, tag: u32, bytes: u64) -> c_int;
    fn OTF2_EvtWriter_MpiRecv(writer: VoidPtr, attributes: VoidPtr, time: u64, sender: u32, comm: u32, tag: u32, bytes: u64) -> c_int;
    fn OTF2_EvtWriter_MpiCollectiveBegin(writer: VoidPtr, attributes: VoidPtr, time: u64) -> c_int;
    fn OTF2_EvtWriter_MpiCollectiveEnd(writer: VoidPtr, attributes: VoidPtr, time: u64, op: u8, comm: u32, root: u32, sent: u64, received: u64) -> c_int;
    fn OTF2_GlobalDefWriter_WriteClockProperties(writer: VoidPtr, per_second: u64, offset: u64, length: u64, real_time: u64) -> c_int;
    fn OTF2_GlobalDefWriter_WriteString(writer: VoidPtr, id: u32, text: *const c_char) -> c_int;
    fn OTF2_GlobalDefWriter_WriteSystemTreeNode(writer: VoidPtr, id: u32, name: u32, class: u32, parent: u32) -> c_int;
    fn OTF2_GlobalDefWriter_WriteLocationGroup(writer: VoidPtr, id: u32, name: u32, kind: u8, node: u32, creator: u32) -> c_int;
    fn OTF2_GlobalDefWriter_WriteLocationGroupProperty(writer: VoidPtr, group: u32, name: u32, kind: u8, value: AttributeValue) -> c_int;
    fn OTF2_GlobalDefWriter_WriteLocation(writer: VoidPtr, id: u64, name: u32, kind: u8, events: u64, group: u32) -> c_int;
    fn OTF2_GlobalDefWriter_WriteRegion(writer: VoidPtr, id: u32, name: u32, canonical: u32, description: u32, role: u8, paradigm: u8, flags: u32, file: u32, first_line: u32, last_line: u32) -> c_int;
    fn OTF2_GlobalDefWriter_WriteGroup(writer: VoidPtr, id: u32, name: u32, kind: u8, paradigm: u8, flags: u32, count: u32, members: *const u64) -> c_int;
    fn OTF2_GlobalDefWriter_WriteComm(writer: VoidPtr, id: u32, name: u32, group: u32, parent: u32, flags: u32) -> c_int;
}

/// The first error that the library raised. It does not return all of them: a failed write while closing is one.
static RAISED: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_error(
    _: VoidPtr,
    _: *const c_char,
    _: u64,
    _: *const c_char,
    code: c_int,
    _: *const c_char,
    _: VoidPtr,
) -> c_int {
    // Warnings have negative codes.
    let _ = RAISED.compare_exchange(0, code.max(0), Ordering::Relaxed, Ordering::Relaxed);
    code
}

extern "C" fn always_flush(_: VoidPtr, _: u8, _: u64, _: VoidPtr, _: bool) -> u8 {
    FLUSH
}

static FLUSH_CALLBACKS: FlushCallbacks = FlushCallbacks { before: always_flush, after: None };

fn check(returned: c_int) -> Result<()> {
    let Some(code) = [RAISED.load(Ordering::Relaxed), returned].into_iter().find(|&code| code != 0) else {
        return Ok(());
    };
    // SAFETY: the library has a static, terminated description for every code.
    bail!("libotf2: {}", unsafe { CStr::from_ptr(OTF2_Error_GetDescription(code)) }.to_string_lossy())
}

fn opened(handle: VoidPtr) -> Result<VoidPtr> {
    check(0)?;
    NonNull::new(handle).map(NonNull::as_ptr).context("libotf2 could not open a file")
}

/// One that is dropped without `close` is abandoned: to close it would write more after a failure.
pub struct Otf2Archive {
    handle: VoidPtr,
    locations: Cell<u64>,
}

impl Otf2Archive {
    pub fn create(anchor: &Path, creator: &str, description: &str) -> Result<Self> {
        let folder = CString::new(anchor.parent().unwrap_or(Path::new(".")).as_os_str().as_bytes())?;
        let name = CString::new(anchor.file_stem().unwrap_or_default().as_bytes())?;
        let (creator, description) = (CString::new(creator)?, CString::new(description)?);
        // SAFETY: the strings are terminated and are copied, the callbacks are static, and the handle is checked.
        unsafe {
            OTF2_Error_RegisterCallback(note_error, null_mut());
            let (folder, name) = (folder.as_ptr(), name.as_ptr());
            let archive = opened(OTF2_Archive_Open(
                folder,
                name,
                FILEMODE_WRITE,
                EVENT_CHUNK,
                DEFINITION_CHUNK,
                SUBSTRATE_POSIX,
                COMPRESSION_NONE,
            ))?;
            check(OTF2_Archive_SetFlushCallbacks(archive, &FLUSH_CALLBACKS, null_mut()))?;
            check(OTF2_Archive_SetSerialCollectiveCallbacks(archive))?;
            check(OTF2_Archive_SetCreator(archive, creator.as_ptr()))?;
            check(OTF2_Archive_SetDescription(archive, description.as_ptr()))?;
            check(OTF2_Archive_OpenEvtFiles(archive))?;
            check(OTF2_Archive_OpenDefFiles(archive))?;
            Ok(Self { handle: archive, locations: Cell::new(0) })
        }
    }

    /// Each call opens a new location, and they are numbered from 0.
    pub fn location(&self) -> Result<Location<'_>> {
        let id = self.locations.replace(self.locations.get() + 1);
        // SAFETY: the archive is open.
        let writer = opened(unsafe { OTF2_Archive_GetEvtWriter(self.handle, id) })?;
        Ok(Location { archive: self, writer, id, records: 0 })
    }

    pub fn definitions(&self) -> Result<Definitions<'_>> {
        // SAFETY: the archive is open.
        let writer = opened(unsafe { OTF2_Archive_GetGlobalDefWriter(self.handle) })?;
        Ok(Definitions { writer, strings: 0, archive: PhantomData })
    }

    pub fn close(self) -> Result<()> {
        // SAFETY: the archive is open, and no writer outlives it, since each borrows it.
        unsafe {
            check(OTF2_Archive_CloseEvtFiles(self.handle))?;
            check(OTF2_Archive_CloseDefFiles(self.handle))?;
            check(OTF2_Archive_Close(self.handle))
        }
    }
}

#[derive(Clone, Copy)]
pub enum Otf2Record {
    Enter { region: u32 },
    Leave { region: u32 },
    Send { to: u32, comm: u32, tag: u32, bytes: u64 },
    Receive { from: u32, comm: u32, tag: u32, bytes: u64 },
    CollectiveBegin,
    CollectiveEnd { op: u8, comm: u32, bytes: u64 },
}

pub struct Location<'a> {
    archive: &'a Otf2Archive,
    writer: VoidPtr,
    pub id: u64,
    records: u64,
}

impl Location<'_> {
    pub fn write(&mut self, time: u64, record: Otf2Record) -> Result<()> {
        self.records += 1;
        let (writer, none) = (self.writer, null_mut());
        // SAFETY: the writer is open until `close`, and a null list of attributes is allowed.
        check(unsafe {
            match record {
                Otf2Record::Enter { region } => OTF2_EvtWriter_Enter(writer, none, time, region),
                Otf2Record::Leave { region } => OTF2_EvtWriter_Leave(writer, none, time, region),
                Otf2Record::Send { to, comm, tag, bytes } => {
                    OTF2_EvtWriter_MpiSend(writer, none, time, to, comm, tag, bytes)
                }
                Otf2Record::Receive { from, comm, tag, bytes } => {
                    OTF2_EvtWriter_MpiRecv(writer, none, time, from, comm, tag, bytes)
                }
                Otf2Record::CollectiveBegin => OTF2_EvtWriter_MpiCollectiveBegin(writer, none, time),
                Otf2Record::CollectiveEnd { op, comm, bytes } => {
                    OTF2_EvtWriter_MpiCollectiveEnd(writer, none, time, op, comm, UNDEFINED, bytes, bytes)
                }
            }
        })
    }

    /// How many records it has.
    pub fn close(self) -> Result<u64> {
        let archive = self.archive.handle;
        // SAFETY: both are open, and each writer is closed once. Readers expect a file of definitions, even if empty.
        unsafe {
            check(OTF2_Archive_CloseEvtWriter(archive, self.writer))?;
            check(OTF2_Archive_CloseDefWriter(archive, opened(OTF2_Archive_GetDefWriter(archive, self.id))?))?;
        }
        Ok(self.records)
    }
}

/// The clock is in nanoseconds, and groups are MPI's.
pub enum Definition<'a> {
    Clock { start: u64, length: u64 },
    Node { id: u32, class: &'a str, parent: u32 },
    Process { id: u32, node: u32 },
    Location { id: u64, process: u32, records: u64 },
    Property { process: u32, value: &'a str },
    Region { id: u32, description: &'a str, role: u8, paradigm: u8 },
    Group { id: u32, kind: u8, members: &'a [u64] },
    Comm { id: u32, group: u32 },
}

pub struct Definitions<'a> {
    writer: VoidPtr,
    strings: u32,
    archive: PhantomData<&'a Otf2Archive>,
}

impl Definitions<'_> {
    fn string(&mut self, text: &str) -> Result<u32> {
        let text: String = crate::text::printable(text).chars().take(MAX_STRING_CHARS).collect();
        let text = CString::new(text)?;
        // SAFETY: the writer is open, and the string is terminated and is copied.
        check(unsafe { OTF2_GlobalDefWriter_WriteString(self.writer, self.strings, text.as_ptr()) })?;
        self.strings += 1;
        Ok(self.strings - 1)
    }

    pub fn write(&mut self, name: &str, definition: Definition<'_>) -> Result<()> {
        // The first string is the empty one, which stands for all that is not known.
        let empty = if self.strings == 0 { self.string("")? } else { 0 };
        let (writer, name) = (self.writer, if name.is_empty() { empty } else { self.string(name)? });
        // SAFETY: the writer is open, and the only pointer is to as many members as are announced.
        check(unsafe {
            match definition {
                Definition::Clock { start, length } => {
                    OTF2_GlobalDefWriter_WriteClockProperties(writer, 1_000_000_000, start, length, u64::MAX)
                }
                Definition::Node { id, class, parent } => {
                    OTF2_GlobalDefWriter_WriteSystemTreeNode(writer, id, name, self.string(class)?, parent)
                }
                Definition::Process { id, node } => {
                    OTF2_GlobalDefWriter_WriteLocationGroup(writer, id, name, LOCATION_GROUP_PROCESS, node, UNDEFINED)
                }
                Definition::Location { id, process, records } => {
                    OTF2_GlobalDefWriter_WriteLocation(writer, id, name, LOCATION_CPU_THREAD, records, process)
                }
                Definition::Property { process, value } => {
                    let value = AttributeValue { string: self.string(value)? };
                    OTF2_GlobalDefWriter_WriteLocationGroupProperty(writer, process, name, TYPE_STRING, value)
                }
                Definition::Region { id, description, role, paradigm } => {
                    let description = self.string(description)?;
                    OTF2_GlobalDefWriter_WriteRegion(
                        writer,
                        id,
                        name,
                        name,
                        description,
                        role,
                        paradigm,
                        0,
                        empty,
                        0,
                        0,
                    )
                }
                Definition::Group { id, kind, members } => {
                    let count = members.len().try_into()?;
                    OTF2_GlobalDefWriter_WriteGroup(writer, id, name, kind, PARADIGM_MPI, 0, count, members.as_ptr())
                }
                Definition::Comm { id, group } => OTF2_GlobalDefWriter_WriteComm(writer, id, name, group, UNDEFINED, 0),
            }
        })
    }
}
