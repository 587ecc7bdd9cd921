//! The table of what can be read. A format is a module here, and a row.

pub mod csv;
mod flight;
mod inspector;
mod kineto;
pub mod native;
pub mod nsys;
pub mod otf2;

use std::path::Path;

use super::format::InputFormat;

/// In the order in which they are tried and listed. A format that is told by a loose test goes last.
static FORMATS: &[&InputFormat] = &[
    &native::TRACE,
    &flight::DUMP,
    &inspector::LOG,
    &otf2::EXPORT,
    &otf2::ARCHIVE,
    &kineto::TRACE,
    &nsys::EXPORT,
    &nsys::REPORT,
    &csv::REPORT,
];

pub fn recognise(path: &Path, head: &[u8]) -> Option<&'static InputFormat> {
    FORMATS.iter().copied().find(|format| (format.recognise)(path, head))
}

/// `Reduced::encoded`, for a `Reduced::FORMAT`.
#[cfg(feature = "mpi_cpu")]
pub fn reduce(format: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    use super::profile::Reduced;
    match format {
        csv::CsvProfile::FORMAT => csv::CsvProfile::encoded(path),
        flight::DumpFile::FORMAT => flight::DumpFile::encoded(path),
        inspector::InspectorLog::FORMAT => inspector::InspectorLog::encoded(path),
        kineto::TraceDocument::FORMAT => kineto::TraceDocument::encoded(path),
        nsys::NsysExport::FORMAT => nsys::NsysExport::encoded(path),
        _ => anyhow::bail!("its build has no reader for {format}"),
    }
}

/// "a skewbench trace, a PyTorch trace or ...".
pub fn any_format() -> String {
    let mut names = Vec::from_iter(FORMATS.iter().map(|format| format.listed_as));
    names.dedup();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}
