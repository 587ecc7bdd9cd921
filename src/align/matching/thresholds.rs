//! The thresholds of matching.

pub use crate::align::clocks::thresholds::{END_TOLERANCE, MAX_DRIFT, MAX_END_BIAS, MAX_OUTLIER_SHARE};
use crate::units::Nanos;

// What counts as evidence, under any rule.

/// Series of different groups hardly ever end this close.
pub const STRICT_END_TOLERANCE: Nanos = Nanos::micros(8);
/// Shorter series agree by chance too easily.
pub const MIN_SERIES_EVENTS: usize = 5;
/// Across two clocks, ends within `END_TOLERANCE` but not the strict one prove nothing in shorter series.
pub const MIN_EVENTS_IF_NOT_STRICT: usize = 12;
/// In a series this long it is no accident whether ends are together or apart.
pub const MIN_CONCLUSIVE_EVENTS: usize = 16;
/// A slope through fewer ends is mostly noise.
pub const MIN_EVENTS_FOR_DRIFT: usize = 12;
/// Unless it leaves less than this share of their scatter.
pub const MAX_SCATTER_SHARE_AFTER_DRIFT: f64 = 0.6;
/// How many ends are compared to measure a scatter. More would not sharpen it.
pub const END_SAMPLES: usize = 96;
/// A series with this share of its events unmatched lacks a group. Less is what captures lose anyway.
pub const MIN_UNPLACED_SHARE: f64 = 0.125;

// Choosing what to compare.

/// Up to so many series of one kernel, every two are compared.
pub const MAX_SERIES_ALL_COMPARED: usize = 64;
/// Among more, each is compared with this many. They hold a host's other ranks, and tie a larger group together.
pub const LIKELY_PARTNERS: usize = 12;
/// So many of its ends choose them, each from this many ends on either side.
pub const NEIGHBOUR_SAMPLES: usize = 32;
pub const NEIGHBOUR_REACH: usize = 32;
/// What must hold for all members of a set is checked on this many.
pub const MAX_CHECKED_MEMBERS: usize = 16;

// Pairing the events of one group.

/// A send that takes no more than this many times what a member takes without waiting may have been buffered.
pub const MAX_BUFFERED_IN_TRANSFERS: f64 = 2.0;
/// A group may have this share of collectives whose ends are apart. More may be of another group on its stream,
/// if they are enough for a series.
pub const MAX_SHARE_ENDING_APART: f64 = 0.05;
/// On a clock whose offset was not found some events coincide by chance, so this share of them must.
pub const MIN_MATCHED_SHARE_WITHOUT_OFFSET: f64 = 0.9;
/// A stage with two partners gives each about half of its kernels, so a group with this share has its series alone.
pub const MIN_SHARE_IF_ALONE: f64 = 0.7;
/// A profiler loses events in this many places at most.
pub const MAX_LOSSES: usize = 3;

// Matching by end time.

/// A series' partners scatter at most this many times as much as its best one. Groups that keep pace scatter more.
pub const MAX_SCATTER_RATIO: f64 = 3.0;
/// Two sets scatter at most this many times as much with each other as within, if they are parts of one group. Each was
/// picked for agreeing, so it is over 1. So many of a set's members show that.
pub const MAX_SCATTER_RATIO_OF_SETS: f64 = 2.0;
pub const SET_SAMPLES: usize = 8;
/// One collective's ends may be this many times as far apart as most of its group's are.
pub const TOLERANCE_IN_DISTANCES: f64 = 3.0;
/// How many groups are sought on one stream. Each takes a round of comparing all series.
pub const MAX_GROUPS_PER_STREAM: usize = 6;

// Series that share only some of their ends.

/// How many ends are compared, after a probe of fewer that rules out most series cheaply.
pub const SHARED_END_SAMPLES: usize = 256;
pub const SHARED_END_PROBE_SAMPLES: usize = 40;
/// The distances within which ends are tried for coinciding, the sharpest first.
pub const COINCIDENCE_TOLERANCES: [Nanos; 3] = [Nanos::micros(5), VOTE_TOLERANCE, END_TOLERANCE];
/// Ends that miss by up to this many tolerances are near misses, which chance makes twice as common as hits.
pub const NEAR_MISS_IN_TOLERANCES: f64 = 3.0;
/// Hits must be this many times the near misses, and this share of all ends, not to be chance.
pub const MIN_HITS_PER_NEAR_MISS: usize = 3;
pub const MIN_HIT_SHARE: f64 = 0.1;
/// Beyond that they must number `MIN_SERIES_EVENTS` and, as chance hits grow with the samples, one more for each so
/// many samples, up to so many more.
pub const SAMPLES_PER_EXTRA_HIT: usize = 20;
pub const MAX_EXTRA_HITS: usize = 5;
/// Members of one group end together on the same events. The remainder allows for events that were lost.
pub const MIN_SHARED_ENDS: f64 = 0.8;
/// Members of two groups end with a series on different events, but for this share that coincide by chance.
pub const MAX_SHARED_ENDS_IF_OTHER_GROUP: f64 = 1.0 / 3.0;
/// Where no second group shows, this share of a series' collectives must be hits. Fewer are a part of a larger group.
pub const MIN_HIT_SHARE_IF_ONE_GROUP: f64 = 0.9;
/// One collective's ends may be this many tolerances apart, since the sharpest that fits cuts off the tail.
pub const COINCIDENCE_MARGIN: f64 = 1.5;
/// This many events on each side of a series' middle vote on an offset. Over so few, drift does not matter.
pub const VOTER_REACH: usize = 16;
/// Each votes for its distance from this many events on each side in the other series, as captures begin apart.
pub const MAX_VOTE_SHIFT: usize = 256;
/// Votes this close are for one offset.
pub const VOTE_TOLERANCE: Nanos = Nanos::micros(12);
/// An offset is given up where fewer ends coincide at it, which are too few for a median.
pub const MIN_HITS_TO_REFIT: usize = 3;
/// It was chosen from thousands, so its hits must exceed what chance gives by this many.
pub const MIN_EXTRA_HITS_AFTER_VOTE: usize = 16;

// Finding the shift between two series.

/// How many events apart two captures may begin, with clocks that are about right and without.
pub const MAX_SHIFT: isize = 1 << 10;
pub const MAX_SHIFT_WITHOUT_WALL_CLOCKS: isize = 1 << 15;
/// Where ends are apart their intervals say little, and every shift within this many events of a likely one is tried.
pub const NEAR_SHIFT_REACH: isize = 32;
/// How many ends are asked which shift the clocks suggest, and how many rule out most shifts before all are checked.
pub const SHIFT_SAMPLES: usize = 31;
pub const SHIFT_PROBE_SAMPLES: usize = 16;
/// How many intervals between ends make a fingerprint.
pub const INTERVAL_SAMPLES: usize = 24;
/// One interval counts as differing by no more than this, so that a lost event does not spoil a fingerprint.
pub const MAX_COUNTED_INTERVAL_DIFFERENCE: Nanos = Nanos::micros(500);
/// Eight times `END_TOLERANCE`. Fingerprints whose intervals differ by this much on average are not the same.
pub const MAX_MEAN_INTERVAL_DIFFERENCE: Nanos = Nanos::micros(280);
/// Among thousands of shifts some short overlap fits by chance. So a shift must pair this share of the shorter series,
/// and this many events if it has them.
pub const MIN_PAIRED_SHARE: f64 = 0.5;
pub const MIN_PAIRED_EVENTS: usize = 8;
/// At the right shift, kernels' names differ only beyond a lost event, which may affect this share.
pub const MAX_OTHER_KERNEL_SHARE: f64 = 0.25;
/// Added to the scatter and the series' length in a shift's misfit, so that luck in a few events decides nothing.
pub const MISFIT_BASE_SCATTER: Nanos = Nanos::micros(2);
pub const MISFIT_BASE_EVENTS: f64 = 8.0;
/// Shifts whose misfits differ by less than this factor cannot be told apart.
pub const SHIFT_TIE_FACTOR: f64 = 1.5;
/// A wall clock that is off by less than this is taken at its word when shifts tie.
pub const MAX_LIKELY_OFFSET: Nanos = Nanos::millis(1);

// Linking clock domains.

/// Up to so many series, each is tried in turn, the longest first.
pub const MAX_SERIES_IN_TURN: usize = 256;
/// Among more, once so many like series have each linked under this share of the domains, other kinds go first. Groups
/// within a host link none, and a pipeline's pairs only two.
pub const MAX_POOR_TRIALS: usize = 2;
pub const MIN_LINKED_SHARE: f64 = 0.125;
/// How many series may link nothing, and how many pairs each later search may try. That bounds the time that a job without
/// any link takes.
pub const MAX_FRUITLESS_TRIALS: usize = 256;
pub const MAX_OTHER_TRIALS: usize = 1 << 12;
/// How many ends of a series are looked at to see whether it agrees with an offset.
pub const SUPPORT_SAMPLES: usize = 7;

// Matching by overlap, and ungrouped series.

/// On one host, the members of a collective end this close.
pub const MAX_END_DISTANCE_WITHIN_HOST: Nanos = Nanos::micros(100);
/// Two groups end about as far apart as their last members arrive. Parts of one end this many times closer.
pub const MIN_ARRIVAL_TO_END_RATIO: f64 = 8.0;
/// So many collectives show that.
pub const ARRIVAL_SAMPLES: usize = 16;
/// A series' partners are all within this many times the distance of its nearest.
pub const MAX_PARTNER_DISTANCE_RATIO: f64 = 1.5;
/// Two distances are told apart if they differ by this many standard errors: one over the root of their samples.
pub const DISTANCE_MARGIN_IN_ERRORS: f64 = 4.0;
/// One kernel's series are of one kind of group if their lengths lie between the same two powers of this.
pub const LENGTH_CLASS_BASE: f64 = 4.0;

// Pipelines.

/// An inner stage has two neighbours, and so twice the sends of the first or last. Captures differ in length, though.
pub const MIN_INNER_COUNT_RATIO: f64 = 1.5;
/// The last stage sends and receives in one kernel more often than the first, which at most halves its count.
pub const MAX_OUTER_COUNT_RATIO: usize = 2;
/// This share of a stage's events must have run while all stages were recorded, to say anything of the rest.
pub const MIN_SHARE_RECORDED_BY_ALL: f64 = 0.5;
/// Events get lost, and a few fit two partners. Under a wrong layout far more are left over.
pub const MAX_UNPAIRED_SHARE: f64 = 0.1;
/// A kernel that takes this many typical transfers was waiting. One that both sends and receives may take two.
pub const MIN_WAIT_IN_TRANSFERS: f64 = 3.0;
/// The side that comes last does not wait, unless the network falters. Replicas share nearly all their waits.
pub const MAX_SHARE_OF_WAITS_SHARED: f64 = 0.25;
/// A pipeline fills and drains in every step, so each of two stages waits for the other at least this often.
pub const MIN_WAITS_EACH_WAY: usize = 2;
/// Such a wait lasts a forward pass, which is over this share of the usual work between exchanges. Jitter is less.
pub const MIN_WAIT_SHARE_OF_WORK: f64 = 0.25;
/// A replica of the partner whose ends are this many times closer shows that ranks are not in the usual order.
pub const CLOSER_REPLICA_FACTOR: f64 = 3.0;
/// How far apart the two sides of an exchange may end, when it has to show a clock's offset.
pub const MAX_EXCHANGE_END_DISTANCE: Nanos = Nanos::millis(1);
/// Exchanges end further apart than collectives, so it takes this many to show a drift.
pub const MIN_EXCHANGES_FOR_DRIFT: usize = 96;
/// Two stages are neighbours only if over this share of one's kernels overlap the other's that ends nearest.
pub const MIN_OVERLAPPING_SHARE: f64 = 0.5;
/// The quantile of overlaps that stands for the shortest transfer. Those below it may be of wrong guesses.
pub const SHORT_OVERLAP_QUANTILE: f64 = 0.1;
/// The share of that overlap which every exchange is expected to reach.
pub const OVERLAP_MARGIN: f64 = 0.85;
/// The quantile of distances between ends that stands for the widest, and the room that is left above it.
pub const WIDE_DISTANCE_QUANTILE: f64 = 0.95;
pub const WIDE_DISTANCE_MARGIN: f64 = 1.5;
/// The few exchanges that are unlike the rest get a second try, with those limits multiplied by these.
pub const RELAXED_OVERLAP_FACTOR: f64 = 0.5;
pub const RELAXED_DISTANCE_FACTOR: f64 = 4.0;
/// How many kernels on either side of the nearest end may be the partner.
pub const PARTNER_REACH: usize = 2;
/// Each round settles the kernels next to those of the last, and a stage runs only a few back to back.
pub const MAX_ELIMINATION_ROUNDS: usize = 16;
