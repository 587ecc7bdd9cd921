//! What it takes to name a rank, each with its reason. docs/method.md gives the method.

use crate::units::Nanos;

// A slow rank, beside its peers.

/// Healthy ranks differ by a few percent. Beyond this share a rank is slow, whatever its peers' spread.
pub const MAX_HEALTHY_SHARE: f64 = 0.05;
/// Processes on CPUs differ more, as they share caches and cores with whatever else runs.
pub const MAX_HEALTHY_SHARE_ON_CPU: f64 = 0.1;
/// A core itself runs this much slower for seconds on end, as its frequency drops or its other thread gets busy. Work
/// on a CPU that is slow by less counts only if it is this many times its scatter from one interval to the next.
pub const MAX_CORE_SHARE: f64 = 0.35;
pub const MIN_CORE_SCATTERS: f64 = 5.0;
/// A GPU's times are exact. Among enough that agree closely, one is slow from this share and this many times
/// their spread. That is this quantile of their distances from the median, or about a standard deviation.
pub const MIN_SLOW_SHARE: f64 = 0.02;
pub const MIN_SLOW_SPREADS: f64 = 8.0;
pub const SPREAD_QUANTILE: f64 = 0.67;
/// Of ranks that are slow alike, as on one host, some may fall just short of that. They need only this share of the
/// excess of one that does not.
pub const MIN_LIKE_EXCESS_SHARE: f64 = 0.75;
/// In a group this large the median rank is a healthy one, and the spread is known. In a smaller one, the fastest is.
pub const MIN_RANKS_FOR_MEDIAN: usize = 4;
/// A difference in pace must exceed Student's margin at this confidence.
pub const CONFIDENCE: f64 = 0.99;
/// Standard errors beyond that margin, since some rank of thousands is always the unluckiest. With many
/// steps that makes 5.2 in all.
pub const EXTRA_STANDARD_ERRORS: f64 = 2.6;
/// A rank falls behind and hardly ever gets ahead, so this low quantile of its times shows its pace.
pub const PACE_QUANTILE: f64 = 0.25;
/// A pace is divided by, so it is never taken for less than this.
pub const MIN_PACE: f64 = 1e-3;
/// Stages differ in what runs beside their kernels, so it takes this share for one to be slow beside the others. It
/// takes this many of those, and over this share of them, to agree on what is healthy.
pub const MIN_SLOW_STAGE_SHARE: f64 = 0.1;
pub const MIN_AGREEING_STAGES: usize = 2;
pub const MIN_AGREEING_SHARE: f64 = 0.5;
/// The longest launches of a kernel, up to this share, may be stalls, and are left out of its mean.
pub const TRIMMED_SHARE: f64 = 0.05;

// Who is compared, and over which intervals.

/// A smaller send is bookkeeping, and makes no pipeline of its two ranks.
pub const MIN_ACTIVATION_BYTES: u64 = 256;
/// With a larger share of a rank's sends in no sure group, its pipeline is not known.
pub const MAX_UNKNOWN_SEND_SHARE: f64 = 0.25;
/// Then only its busiest group is sure to lie within its stage, and must have over this many times the collectives of
/// any other. Those that reach across stages, for tied embeddings or the gradient norm, have one a step.
pub const MIN_BUSIEST_RATIO: f64 = 1.5;
/// One interval has no scatter to judge by.
pub const MIN_INTERVALS: usize = 2;
/// An interval that is longer than this quantile of all, such as a step that compiles, weighs no more.
pub const FULL_LENGTH_QUANTILE: f64 = 0.75;
/// Sync points are at least this share of a step apart, so that a step is about one interval.
pub const MIN_INTERVAL_SHARE: f64 = 0.5;
/// Without steps, fewer collectives than this may all be of one, and a step's work may be uneven by chance.
pub const MIN_COLLECTIVES_WITHOUT_STEPS: u64 = 9;
/// Without steps, sync points are thinned to about this many, so that intervals are alike in length, and few are of one
/// step.
pub const INTERVALS_WITHOUT_STEPS: f64 = 16.0;
/// A solver's run is cut into half as many intervals or more, up to this many. Each holds this many operations of a
/// rank or more, so that it matters little where in a time step the cut falls.
pub const MAX_SNAPSHOTS: usize = 48;
pub const MIN_OPERATIONS_BETWEEN_SNAPSHOTS: u64 = 16;
/// When there are too many, those shorter than this many times the median one are joined. Even ones then join in twos.
pub const SNAPSHOT_SPACING_GROWTH: f64 = 1.5;
/// Counts of events show that one is lost only if they are as usual in over this share of intervals.
pub const MIN_USUAL_COUNT_SHARE: f64 = 0.5;

// Stalls, beside peers.

/// A stall exceeds all of: this time, this share of a step, and this many times the usual scatter. That is this
/// quantile of the distances from what is expected, or about a standard deviation.
pub const MIN_STALL: Nanos = Nanos::micros(200);
pub const MIN_STALL_SHARE: f64 = 0.02;
pub const MIN_STALL_SCATTERS: f64 = 10.0;
pub const SCATTER_QUANTILE: f64 = 0.7;
/// A slow spell may hover about that bar, so intervals that follow on from a stall need only this share of it.
pub const MIN_SPELL_SHARE_OF_STALL: f64 = 0.5;
/// Time was not lost if the interval before or after makes good this share of it: the border was mistaken.
pub const MAX_MADE_GOOD_SHARE: f64 = 0.5;
/// Among fewer intervals an odd one cannot be told from scatter, unless it is the first and too long by this share.
pub const MIN_INTERVALS_FOR_STALLS: usize = 5;
pub const MIN_WARM_UP_SHARE: f64 = 0.1;
/// A slow start that fills this share of the intervals may be more than warm-up.
pub const MAX_WARM_UP_INTERVAL_SHARE: f64 = 0.5;
/// Once or twice is an incident, such as a checkpoint.
pub const MIN_STALLS: usize = 3;
/// Stalls name a rank only if, falling on ranks at random, they would so gather on one in fewer jobs than this.
pub const MAX_STALL_CHANCE: f64 = 0.02;
/// Other ranks' stalls count as the same kind from this share of a rank's median one.
pub const MIN_LIKE_STALL_SHARE: f64 = 1.0 / 3.0;

// What else explains lateness.

/// More work, or idle time, explains a rank's lateness if it accounts for this share of it.
pub const MIN_EXPLAINED_SHARE: f64 = 0.5;
/// Compute and idling are both given as the cause if each accounts for this share of a rank's lateness.
pub const MIN_SECOND_CAUSE_SHARE: f64 = 0.25;
/// So many of a straggler's slow kernels are named.
pub const MAX_NAMED_KERNELS: usize = 2;
/// How many peers a rank's work is held against.
pub const PEER_SAMPLES: usize = 8;
/// A smaller idle part of a rank's excess is the error of the two estimates that it is the difference of.
pub const MIN_IDLE_EXCESS_SHARE: f64 = 0.2;
/// Two ranks' idle gaps end together if they do so within this share of their length.
pub const MAX_END_GAP_SHARE: f64 = 0.1;
/// How far a wait may exceed the excess that causes it, as a share, since both are estimates.
pub const MAX_WAIT_EXCESS_SHARE: f64 = 0.1;

// Notes and advice.

/// Stalls are worth a note from this share of a rank's own time, and so many ranks get one.
pub const MIN_NOTED_STALL_SHARE: f64 = 0.01;
pub const MAX_NOTES: usize = 8;
/// Advice asks for this many steps, since a capture's first may be of start-up; and for this many times the samples
/// that would just do, since they may scatter more.
pub const ADVISED_STEPS: usize = 3;
pub const ADVISED_MARGIN: f64 = 2.0;

// Compute beside its plan.

/// Compute events closer than this are one chain.
pub const MAX_CHAIN_GAP: Nanos = Nanos::micros(1);
/// A chain is as late as the least late of its last events, since one late wake-up says little.
pub const LATENESS_SAMPLES: usize = 4;
/// A sample of this many chains gives their quantiles closely enough.
pub const CHAIN_SAMPLES: usize = 4096;
/// These quantiles of the ranks stand for a healthy one's pace, and for its noise, though most may be slow.
pub const HEALTHY_PACE_QUANTILE: f64 = 0.125;
pub const HEALTHY_NOISE_QUANTILE: f64 = 0.25;
/// A slow rank exceeds a healthy one by this share, and by this many times the noise. So does a stall.
pub const MIN_OVERRUN_SHARE: f64 = 0.02;
pub const MIN_NOISE_RATIO: f64 = 4.0;
/// Noise spares this quantile of every rank's chains, given this many. So a rank that is never on time needs less of
/// a margin: this many times the noise, and this share where ranks take turns on cores.
pub const BEST_PACE_QUANTILE: f64 = 0.05;
pub const MIN_CHAINS_FOR_BEST: usize = 100;
pub const MIN_NOISE_RATIO_AT_BEST: f64 = 1.5;
pub const MIN_OVERSUBSCRIBED_SHARE_AT_BEST: f64 = 0.1;
/// Where it would take a larger share to stand out from the noise, no rank can be cleared.
pub const MAX_HIDDEN_SHARE: f64 = 0.2;
/// The least stall that stands out from the operating system's noise, with a core for each rank and without.
pub const MIN_OVERRUN: Nanos = Nanos::millis(1);
pub const MIN_OVERSUBSCRIBED_OVERRUN: Nanos = Nanos::millis(10);
/// Which rank's overruns are the usual ones, likewise. The scheduler treats some ranks worse for a whole run.
pub const USUAL_RANK_QUANTILE: f64 = 0.5;
pub const OVERSUBSCRIBED_RANK_QUANTILE: f64 = 0.75;
/// A stall is held against this quantile of that rank's iterations: its worst, flukes apart.
pub const WORST_OVERRUN_QUANTILE: f64 = 0.99;
/// A rank that overruns in this share of this many iterations or more is steadily late.
pub const MIN_DELAYED_SHARE: f64 = 0.8;
pub const MIN_DELAYED_ITERATIONS: u64 = 3;
/// Overruns recur if there are this many, and they add this share to the plan.
pub const MIN_RECURRING_OVERRUNS: u64 = 2;
pub const MIN_RECURRING_SHARE: f64 = 0.001;
/// One alone names its rank if it adds this share, and is this many times the least stall.
pub const MIN_SINGLE_OVERRUN_SHARE: f64 = 0.1;
pub const MIN_SINGLE_OVERRUN_RATIO: f64 = 5.0;
/// An iteration is of a rank's late ones if it loses this share of what the usual late one does.
pub const MIN_LATE_ITERATION_SHARE: f64 = 0.5;
/// A slow spell lasts so many iterations or more. That alone names a rank if they are slow by this share,
/// which a busy host also does, and evenly so, which it does not.
pub const MIN_SPELL_ITERATIONS: usize = 3;
pub const MIN_SPELL_SHARE: f64 = 0.05;
/// Losses are alike if they differ from the usual one by less than this share of it. Losses that this share of are
/// alike, or evenly spaced, are not the scheduler's.
pub const MAX_ALIKE_SHARE: f64 = 0.2;
pub const MIN_REGULAR_SHARE: f64 = 0.8;
/// So many of a rank's delays show their pattern.
pub const MAX_KEPT_DELAYS: usize = 1024;
/// Delays that all ranks have at once must come in so many iterations, and those that move in so many.
pub const MIN_JOINT_DELAYS: usize = 2;
pub const MIN_MOVING_DELAYS: usize = 3;
/// Delays move if no rank has more than this many times its share of them.
pub const MAX_MOVING_RATIO: f64 = 1.5;
/// Beside delays that ranks share, a rank's own stall is this many times as long.
pub const MIN_OWN_STALL_RATIO: f64 = 1.5;
