//! `skewbench._native`, on which python/skewbench/ builds its interface.

mod buffers;

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use clap::ValueEnum;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::analysis::windows::{GivenLayout, measured};
use crate::analysis::{self, Findings, Options};
use crate::load::{self, ClockChoice};
use crate::report::tables::{Batch, ExportedRun, Table};
use crate::text::value_name;
use crate::trace::Timeline;
use crate::units::Span;

pyo3::create_exception!(skewbench, Error, PyValueError, "The input cannot be used. The message says why.");

fn exception(error: anyhow::Error) -> PyErr {
    let message = format!("{error:#}");
    match error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(kind @ (ErrorKind::NotFound | ErrorKind::PermissionDenied)) => io::Error::new(kind, message).into(),
        _ => error.downcast().unwrap_or_else(|_| Error::new_err(message)),
    }
}

/// Hands batches to a Python function, holding the GIL only meanwhile.
fn sink(take: &Py<PyAny>) -> impl FnMut(&Batch<'_>) -> anyhow::Result<()> {
    move |batch| {
        let columns = buffers::columns(batch)?;
        Python::attach(|py| take.call1(py, (batch.rows, columns)))?;
        Ok(())
    }
}

#[pyclass(frozen, name = "Loaded", module = "skewbench._native")]
struct LoadedRun {
    timeline: Timeline,
    findings: Findings,
}

#[pymethods]
impl LoadedRun {
    #[new]
    fn new(py: Python<'_>, paths: Vec<PathBuf>, clock: &str, kernels: Option<PathBuf>) -> PyResult<Self> {
        let clock = ClockChoice::from_str(clock, false)
            .map_err(|_| PyValueError::new_err(format!("clock is {clock:?}; give \"auto\" or \"recorded\"")))?;
        let analyze = |timeline| {
            Ok(Self { findings: analysis::analyze(&timeline, Options::listing_none(Span::ALWAYS))?, timeline })
        };
        py.detach(|| load::timeline_at(&paths, kernels.as_deref(), clock).and_then(analyze)).map_err(exception)
    }

    #[getter]
    fn verdict(&self) -> String {
        value_name(self.findings.verdict)
    }

    #[getter]
    fn simulated(&self) -> bool {
        self.timeline.job.simulated
    }

    fn table(&self, py: Python<'_>, name: &str, take: Py<PyAny>) -> PyResult<()> {
        let table = Table::from_str(name, false).map_err(PyValueError::new_err)?;
        py.detach(|| ExportedRun::new(&self.timeline, &self.findings).stream(table, &mut sink(&take)))
            .map_err(exception)
    }

    /// Returns the warnings that are new. A run without windows gives an empty table and the reason, unless the
    /// caller described its layout and so expects some.
    fn windows(
        &self,
        py: Python<'_>,
        name: &str,
        tp: Option<u32>,
        pp: Option<u32>,
        ranks_per_node: Option<u32>,
        take: Py<PyAny>,
    ) -> PyResult<Vec<String>> {
        if [tp, pp, ranks_per_node].contains(&Some(0)) {
            return Err(PyValueError::new_err("tp, pp and ranks_per_node must be 1 or more"));
        }
        let layout = GivenLayout { tp, pp, ranks_per_node };
        let table = Table::from_str(name, false).map_err(PyValueError::new_err)?;
        py.detach(|| self.stream_windows(table, layout, &take)).map_err(exception)
    }
}

impl LoadedRun {
    fn stream_windows(&self, table: Table, layout: GivenLayout, take: &Py<PyAny>) -> anyhow::Result<Vec<String>> {
        let rails = match measured::rails(&self.timeline, layout, Span::ALWAYS) {
            Err(error) if layout.says_anything() || error.root_cause().is::<io::Error>() => return Err(error),
            rails => rails,
        };
        ExportedRun::new(&self.timeline, &self.findings)
            .with_rails(rails.as_ref().ok())
            .stream(table, &mut sink(take))?;
        Ok(match rails {
            Ok(found) => found.warnings_besides(&self.findings.warnings).into_iter().map(|new| new.message).collect(),
            Err(why) => vec![format!("the table of {} is empty: {why:#}", table.name())],
        })
    }
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<LoadedRun>()
}
