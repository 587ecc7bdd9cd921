//! What the user asked for.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::units::Nanos;

pub struct RecordSettings {
    pub out: Option<PathBuf>,
    pub timeout: Option<Nanos>,
    pub energy: bool,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}
