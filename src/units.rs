//! The quantities that every layer shares: times, ranks, sizes, element types and operations.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

pub const MIB: u64 = 1 << 20;
/// No job is larger. The bound keeps a mistyped flag or a damaged file from asking for endless memory.
pub const MAX_RANKS: u32 = 1 << 22;

/// A time or a length of time, in whole nanoseconds.
///
/// Arithmetic saturates, because the operands often come from files that may be damaged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanos(pub i64);

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn micros(micros: i64) -> Self {
        Self(micros * 1_000)
    }

    pub const fn millis(millis: i64) -> Self {
        Self(millis * 1_000_000)
    }

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds * 1_000_000_000)
    }

    pub fn from_f64(nanos: f64) -> Self {
        // `round` is a library call on plain x86-64, and this runs for every event.
        Self((nanos + 0.499_999_999_999_999_94f64.copysign(nanos)) as i64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    pub fn from_seconds(seconds: f64) -> Self {
        Self::from_f64(seconds * 1e9)
    }

    pub fn as_seconds(self) -> f64 {
        self.as_f64() / 1e9
    }

    pub fn abs(self) -> Self {
        Self(self.0.saturating_abs())
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self::from_f64(self.as_f64() * factor)
    }

    /// How far this lies after `earlier`; zero if it does not.
    pub fn since(self, earlier: Self) -> Self {
        (self - earlier).max(Self::ZERO)
    }

    pub fn to_duration(self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.0.max(0).unsigned_abs())
    }
}

impl Add for Nanos {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Nanos {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::ZERO, Add::add)
    }
}

impl Nanos {
    /// At most four digits, none of them a needless zero, in the largest unit that leaves a whole part.
    fn fitted(self) -> String {
        // Minutes and hours begin at two, since 90 s is plainer than 1.5 min.
        let (per, unit) = match self.abs().0 {
            0..1_000 => (1.0, "ns"),
            1_000..999_950 => (1e3, "us"),
            999_950..999_950_000 => (1e6, "ms"),
            999_950_000..120_000_000_000 => (1e9, "s"),
            120_000_000_000..7_200_000_000_000 => (60e9, "min"),
            _ => (3600e9, "h"),
        };
        let value = self.as_f64() / per;
        let decimals = [10.0, 100.0, 1000.0].iter().filter(|&&limit| value.abs() < limit).count();
        let scale = 10f64.powi(decimals as i32);
        format!("{}{unit}", (value * scale).round() / scale)
    }
}

/// With three decimals, which line up in a column. `{:#}` is for prose: "500us", "3.638h".
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            return f.write_str(&self.fitted());
        }
        let (per, unit) = match self.abs().0 {
            0..1_000 => return write!(f, "{}ns", self.0),
            1_000..1_000_000 => (1e3, "us"),
            1_000_000..1_000_000_000 => (1e6, "ms"),
            _ => (1e9, "s"),
        };
        write!(f, "{:.3}{unit}", self.as_f64() / per)
    }
}

/// When an operation began and ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

impl Span {
    pub const ALWAYS: Self = Self { start: Nanos::MIN, end: Nanos::MAX };

    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    pub fn contains(self, time: Nanos) -> bool {
        self.start <= time && time <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    /// The part of `other` that lies within this, or else the nearer end of this.
    pub fn nearest_to(self, other: Self) -> Self {
        let [start, end] = [other.start, other.end].map(|time| time.min(self.end).max(self.start));
        Self { start, end }
    }

    pub fn later_by(self, time: Nanos) -> Self {
        Self { start: self.start + time, end: self.end + time }
    }

    /// The shortest span that covers both.
    pub fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// A rank's number in the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rank(pub u32);

impl Rank {
    pub const ROOT: Self = Self(0);
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A rank's position within one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupRank(pub u32);

/// A size, shown in binary units.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() / 10).min(5) {
            0 => write!(f, "{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB", "PiB"][power as usize - 1];
                write!(f, "{:.1} {unit}", self.0 as f64 / 1024f64.powi(power as i32))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Dtype {
    #[value(alias = "float32", alias = "fp32")]
    F32,
    #[value(alias = "float16", alias = "fp16")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
    /// Token counts.
    #[value(skip)]
    I64,
    /// Values in fp8, with whatever travels beside them. They are moved, never summed.
    #[value(skip)]
    U8,
}

impl Dtype {
    pub fn bytes(self) -> u64 {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::I64 => 8,
            Self::U8 => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OpKind {
    #[default]
    Compute,
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Send,
    Recv,
    /// A send, a receive, both, or an all-to-all: NCCL runs them all in one kernel.
    SendRecv,
    Broadcast,
    Reduce,
    /// Communication of a kind that the source does not tell.
    Unknown,
    /// The proxies' pause between iterations. Every rank waits for it; no figure includes it.
    Boundary,
    /// Time in a library that is no work, and no part of one operation that could be matched.
    #[serde(skip_deserializing)]
    Wait,
}

impl OpKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_communication(self) -> bool {
        !matches!(self, Self::Compute | Self::Boundary | Self::Wait)
    }

    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::SendRecv)
    }

    /// Whether a member can be done before another has started, since it only sends.
    pub fn is_one_way(self) -> bool {
        self.is_point_to_point() || matches!(self, Self::Broadcast | Self::Reduce)
    }

    /// busbw over algbw, as nccl-tests defines them.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let remote_share = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::AllReduce => 2.0 * remote_share,
            Self::AllGather | Self::ReduceScatter | Self::AllToAll => remote_share,
            _ => 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_choose_their_unit() {
        let shown = [999, 46_432, 5_264_000, -1_500_000_000].map(|n| Nanos(n).to_string());
        assert_eq!(shown, ["999ns", "46.432us", "5.264ms", "-1.500s"]);
        let times = [0, 500_000, 999_970, 296_594_000, -1_500_000_000, 600_000_000_000, 13_095_577_000_000];
        assert_eq!(
            times.map(|n| format!("{:#}", Nanos(n))),
            ["0ns", "500us", "1ms", "296.6ms", "-1.5s", "10min", "3.638h"]
        );
        let shown = [0, 1023, 9_446_400, 3 << 30].map(|n| Bytes(n).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "9.0 MiB", "3.0 GiB"]);
    }
}
