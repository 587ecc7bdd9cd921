//! `--from` and `--to`.

use anyhow::Result;

use crate::cli::usage;
use crate::units::{Nanos, Span};

/// The part of a run to look at.
#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Leave out what comes before this time, counted as the report's `start=` is. Seconds, or with a unit: 250ms
    #[arg(long, value_name = "T", value_parser = time)]
    from: Option<Nanos>,

    /// Leave out what comes after this time
    #[arg(long, value_name = "T", value_parser = time)]
    to: Option<Nanos>,
}

impl PeriodFlags {
    pub fn span(&self) -> Result<Span> {
        let period = Span { start: self.from.unwrap_or(Nanos::MIN), end: self.to.unwrap_or(Nanos::MAX) };
        if period.start >= period.end {
            return Err(usage("--from must come before --to"));
        }
        Ok(period)
    }
}

pub fn time(text: &str) -> Result<Nanos, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.0..9e9).contains(seconds));
    seconds.map(Nanos::from_seconds).or_else(|| with_unit(text)).ok_or("give seconds, or a time such as 250ms")
}

pub fn with_unit(text: &str) -> Option<Nanos> {
    humantime::parse_duration(text).ok()?.as_nanos().try_into().ok().map(Nanos)
}
