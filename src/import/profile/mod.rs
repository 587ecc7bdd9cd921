//! What the profilers' formats share. An importer reads each file into a `Profile`, and `assemble` does the rest.

mod assemble;
mod claims;
pub mod decimal;
pub mod durations;
mod host_spans;
pub mod json;
pub mod limits;
mod order;
mod reading;
mod record;
pub mod steps;
mod thresholds;
pub mod torch;

pub use self::assemble::{assemble, drop_silent_tracks};
pub use self::claims::{ClaimedTwice, HostClaim, check_claims, drop_false_names};
pub use self::host_spans::{NamedSpan, SpanNames};
pub use self::reading::{OtherReaders, Readers, Reduced};
pub use self::record::{DeviceRecord, Kernel, MPI_MESSAGE, OUTSIDE_MPI, Profile, RecordBuilder, pair};
pub use self::thresholds::{MAX_ROUNDING, MIN_HOST_SPAN};
