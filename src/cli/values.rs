//! Flags' values that several commands share.

use serde_json::{Map, Value};

use super::require;
use crate::program::Injection;
use crate::text::counted;
use crate::units::Nanos;

/// A number from `least` to `most`.
pub fn number_within(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("give a number from {least} to {most}, without a unit"))
}

pub fn seconds(text: &str) -> Result<Nanos, String> {
    number_within(text, 0.0, 1e9).map(Nanos::from_seconds)
}

pub const MAX_PASS_TIME: Nanos = Nanos::seconds(86_400);

pub fn milliseconds(text: &str) -> Result<Nanos, String> {
    number_within(text, 0.0, MAX_PASS_TIME.as_f64() / 1e6).map(|ms| Nanos::from_f64(ms * 1e6))
}

/// Refuses a fault of a rank that a job of so many `ranks` lacks.
pub fn check_injected_ranks(inject: &[Injection], ranks: u32) -> anyhow::Result<()> {
    inject.iter().filter_map(Injection::rank).try_for_each(|rank| {
        require(rank.0 < ranks, || {
            format!("--inject names rank {rank}, but the job has {}, counted from 0", counted(ranks, "rank"))
        })
    })
}

/// Flags by name.
pub fn flag_map(flags: impl IntoIterator<Item = (&'static str, Value)>) -> Map<String, Value> {
    flags.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
