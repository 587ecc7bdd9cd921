//! Rails and their windows, as text, JSON and CSV.

pub mod csv;
pub mod json;
pub mod text;

const QUANTILE_NAMES: [&str; 7] = ["min", "p25", "p50", "p75", "p90", "p99", "max"];
const QUANTILES: [f64; 7] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.99, 1.0];
