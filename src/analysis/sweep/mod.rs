//! Moves through all ranks' communication together, in time order and in bounded memory.

mod accounts;
mod batches;
mod collectives;
mod cursor;
pub mod listing;
mod thresholds;
mod times;

pub use self::accounts::{TimeAccounts, TimeSpent};
pub use self::batches::{OpenGroups, each_batch};
pub use self::collectives::{
    Collective, MatchOutcome, SweepTotals, each_collective, each_outcome, each_watched_collective,
};
pub use self::cursor::{MemberEvent, Position, each_compute, each_member_event};
pub use self::thresholds::MIN_IDLE_GAP;
pub use self::times::{IdleGap, RankPeriod, RankTimes};
