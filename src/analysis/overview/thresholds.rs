//! How large an overview may grow, and which ranks share a row of it.

use std::ops::RangeInclusive;

/// Bins of time and heat-map cells, each over all ranks. They bound the size of a page. Steps of time are powers
/// of two, so a run has from half as many to as many.
pub const MAX_BINS: usize = 1 << 20;
pub const MAX_CELLS: usize = 1 << 18;
/// A rank's bins, however many ranks there are. Fewer would show no change over time.
pub const MIN_RANK_BINS: usize = 32;
/// A rank's bins. More are finer than a screen.
pub const MAX_RANK_BINS: usize = 4096;
/// The heat map's columns, where the cells allow. Within this range each holds `COLLECTIVES_PER_COLUMN` of the busiest
/// rank's, since the map is mostly gaps with fewer.
pub const COLUMNS: RangeInclusive<usize> = 32..=384;
pub const COLLECTIVES_PER_COLUMN: usize = 2;
/// More steps than this share bars, each of which would be under a pixel wide.
pub const MAX_STEP_BARS: usize = 1024;
/// The log of collectives, about 20 bytes for each, goes to a temporary file beyond this many bytes.
pub const MAX_LOG_IN_MEMORY: usize = 32 << 20;

/// Occurrences around which all events may be kept. Each cuts the run into more pieces to count.
pub const MAX_DETAILED_OCCURRENCES: usize = 128;
/// How far detail reaches to each side of an occurrence, in lengths of it. Each is tried once the one before is kept.
pub const DETAIL_REACHES: [f64; 3] = [1.0, 8.0, 64.0];
/// An occurrence's latest members, and stragglers, whose detail is kept first, as a large group's may not fit.
pub const MAX_FIRST_TRACKS: usize = 8;
/// A finding's view may begin so many of its collective's lengths before it. With more, that would be too small to see.
pub const MAX_LEAD_UP: f64 = 8.0;

/// Up to this many ranks each have a row. With more, there are at most this many rows beside those of named ranks.
pub const MAX_ROWS: usize = 24;
/// Alike ranks' totals are within this share of the run of those of their fold's first.
pub const MAX_TOTAL_DIFFERENCE: f64 = 0.01;
/// That difference grows by this factor until the rows are few enough.
pub const DIFFERENCE_GROWTH: f64 = 1.5;
/// Ranks are also compared in up to this many parts of the run, since equal totals can come at other times.
pub const MAX_PARTS: usize = 256;
/// Parts scatter more than totals, so on average they may differ by this many times as much.
pub const MAX_PART_LEEWAY: f64 = 8.0;
