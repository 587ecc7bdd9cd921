//! A profile before matching: each rank's events on its own clock, and no word yet on which are one collective.
//! An importer says what it knows and leaves the rest `None`.

use super::clock_step::ClockSteps;
use super::completeness::Caveats;
use super::event::RecordedEvent;
use super::flight::FlightDumps;
use super::job::{Capabilities, JobInfo};
use super::names::Names;
use super::track::{TrackOf, TracksOf};
use crate::ids::{CommunicatorId, TiVec};
use crate::units::{Nanos, Rank};

pub type RecordedTrack = TrackOf<Vec<RecordedEvent>>;
pub type RecordedTracks = TracksOf<Vec<RecordedEvent>>;

#[derive(Default)]
pub struct Recording {
    pub tracks: RecordedTracks,
    pub communicators: TiVec<CommunicatorId, Communicator>,
    pub names: Names,
    pub job: JobInfo,
    /// The time, on the first track's clock, that reports call zero.
    pub origin: Nanos,
    pub capabilities: Capabilities,
    pub caveats: Caveats,
    /// Those that were undone.
    pub clock_steps: ClockSteps,
    pub flight: Option<FlightDumps>,
}

/// What a profile records of a communicator. Matching makes groups and queues of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Communicator {
    /// The same on all members, and on no other communicator of the job.
    pub id: String,
    /// Ascending.
    pub ranks: Option<Vec<Rank>>,
    pub size: Option<u32>,
    pub label: Option<String>,
    /// Whether it was told from timing that these operations are this communicator's.
    pub inferred: bool,
}

impl Communicator {
    pub fn known_size(&self) -> Option<usize> {
        self.ranks.as_ref().map(Vec::len).or(self.size.map(|size| size as usize))
    }
}
