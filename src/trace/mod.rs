//! What was recorded: a `Recording` before matching, a `Timeline` after it, and the native file format.

mod clock;
mod clock_step;
mod completeness;
mod event;
pub mod exported;
pub mod flight;
mod host_spans;
mod job;
pub mod labelled;
mod names;
pub mod native;
pub mod network;
mod recording;
mod run_info;
mod streams;
pub mod summary;
mod timeline;
mod track;
mod warning;

pub use clock::{Clock, ClockSample};
pub use clock_step::{ClockStep, MIN_CLOCK_STEP};
pub use completeness::{Caveats, HOW_TO_RECORD_GROUPS, Omission};
pub use event::{Event, Op, OpMetadata, RecordedEvent};
pub use host_spans::{HostSpan, HostSpans};
pub use job::{Capabilities, ComputeRecord, JobInfo, MIN_GPU_STEP, StepSource};
pub use recording::{Communicator, RecordedTrack, RecordedTracks, Recording};
pub use run_info::{LoopInfo, RunInfo, TrafficTotal};
pub use timeline::{Chunks, EventSource, Events, Group, MatchQueue, Timeline, Track, Tracks};
pub use track::{Hosts, Process, StepMark, TrackOf, TracksOf};
pub use warning::{Warning, WarningKind};
