//! What an input says of its job as a whole, and what kind of thing it can say at all.

use crate::units::Nanos;

#[derive(Clone, Default)]
pub struct JobInfo {
    /// What the inputs were, in words.
    pub source: String,
    /// How many ranks the job had, where the files say.
    pub world_size: Option<u32>,
    /// Whether that is only the fewest that would explain the files.
    pub size_is_least: bool,
    /// Whether the ranks' numbers are the analyzer's, since the files record none.
    pub ranks_assumed: bool,
    pub simulated: bool,
    /// Whether its clocks are monotonic, so that nothing can have set them.
    pub has_steady_clocks: bool,
    /// Of a proxy that was not simulated.
    pub backend: Option<String>,
    /// Whether it is a run of `netcheck`, whose rounds are no steps of a job.
    pub is_network_check: bool,
    /// Where compute is matrix products: the speed of a healthy rank, which is the one that keeps to the plan.
    pub tflops: Option<f64>,
}

/// In shorter steps of products a GPU may wait for its host's launches, which then look like slowness.
pub const MIN_GPU_STEP: Nanos = Nanos::micros(200);

/// What an input records. An analysis asks for what it needs here, and never which format it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Capabilities {
    pub compute: ComputeRecord,
    /// An `OpKind::Boundary` event, which all ranks take together, parts each iteration from the next.
    /// Otherwise steps are in `Track::steps`.
    pub boundary_events: bool,
    /// A job that hangs writes each rank's state. Otherwise a hang can only be told from the events.
    pub hang_states: bool,
    /// An operation ends when the call that waits for it does. If that did not block, it was done at some time before.
    pub ends_at_waits: bool,
    /// Planned compute ran on GPUs, in steps that are long enough to show their speed.
    pub times_gpus: bool,
    /// Ranks took turns on too few cores.
    pub oversubscribed: bool,
    /// The user says that the network, and not those turns, set the pace of transfers.
    pub network_sets_pace: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ComputeRecord {
    /// Only communication is recorded, so a rank's own work is the time between its calls.
    Absent,
    /// Kernels or operators are recorded. A rank's own work is everything but waiting for communication.
    #[default]
    Measured,
    /// A rank's own work is exactly its compute events, each of which has a planned length.
    Planned,
}

impl Capabilities {
    /// Of transfers.
    pub fn scheduler_sets_pace(&self) -> bool {
        self.oversubscribed && !self.network_sets_pace
    }

    pub fn records_compute(self) -> bool {
        self.compute != ComputeRecord::Absent
    }

    pub fn plans_compute(self) -> bool {
        self.compute == ComputeRecord::Planned
    }
}

/// Who says where steps begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum StepSource {
    #[default]
    EveryRank,
    /// The others' steps are cut at the same times, which need not be the same points of their work.
    SomeRanks,
    /// Nobody: they are one rank's repeats, and the others' are cut at the same times.
    Repetition,
}
