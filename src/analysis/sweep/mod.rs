//! Moves through all ranks' communication together, in time order and in bounded memory.

mod accounts;
mod batches;
mod collectives;
mod cursor;
pub mod listing;
mod matcher;
mod open_groups;
mod thresholds;
mod times;

pub use self::accounts::{TimeAccounts, TimeSpent};
pub use self::batches::Batches;
pub use self::collectives::{
    Collective, MatchOutcome, SweepTotals, each_collective, each_outcome, each_watched_collective,
};
pub use self::cursor::{MemberEvent, Position, StartOrder, each_compute, each_member_event};
pub use self::open_groups::OpenGroups;
pub use self::thresholds::MIN_IDLE_GAP;
pub use self::times::{IdleGap, RankPeriod, RankTimes};
