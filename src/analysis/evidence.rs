//! What shows a finding, as data for reports.

use serde::Serialize;

use crate::ids::{GroupId, HostId, TrackId};
use crate::sets::distinct;
use crate::text::{rank_list, some_of};
use crate::units::{Nanos, OpKind, Rank, Span};

pub enum Evidence {
    /// Of a cause that has no fields of its own in any report.
    InWords,
    Straggler(Straggler),
    SlowTransfers(SlowTransfers),
    Hang(Hang),
    /// It cost too little to be shown, but stays in the total of its cause.
    Withdrawn,
}

#[derive(Clone, Copy)]
pub struct Straggler {
    pub track: TrackId,
    pub kind: Lateness,
    /// Its own work's time over a healthy rank's, stalls apart.
    pub factor: f64,
    /// Where it was healthy before that step.
    pub from_step: Option<u64>,
    pub stalls: StallTotal,
}

impl Straggler {
    /// One that was never healthy.
    pub fn new(track: TrackId, kind: Lateness, factor: f64, stalls: StallTotal) -> Self {
        Self { track, kind, factor, from_step: None, stalls }
    }

    /// Its speed, where a healthy rank's is known.
    pub fn tflops(&self, of_peers: Option<f64>) -> Option<f64> {
        of_peers.map(|usual| usual / self.factor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Lateness {
    Steady,
    Intermittent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StallTotal {
    pub count: u64,
    pub time: Nanos,
}

pub struct SlowTransfers {
    /// The slowest first. At least one.
    pub groups: Vec<SlowGroup>,
    /// Sets of hosts that each explain some of the groups. The groups do not tell the hosts of one set apart.
    pub hosts: Vec<Vec<SlowHost>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowHost {
    pub host: HostId,
    /// Where the other direction was seen to be healthy.
    pub direction: Option<Direction>,
    /// Where its slow transfers are all with one host. The fault may then lie anywhere between the two.
    pub only_peer: Option<HostId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Send,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowGroup {
    pub group: GroupId,
    /// Its transfers' time over that of like groups.
    pub factor: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Hang {
    /// The least time for which a rank that gave up had completed nothing. Zero where that is not known.
    pub quiet_ns: Nanos,
    pub culprits: Vec<Culprit>,
    /// Ranks that the evidence points to, and does not prove at fault.
    pub suspects: Vec<Rank>,
    /// Why those are suspected.
    pub doubt: Option<String>,
    /// Those nearest to the cause first.
    pub waits: Vec<HangWait>,
    /// Ranks whose files have no last state, or one that does not say where they were.
    pub silent: Vec<Rank>,
    /// Ranks without a file.
    pub unseen: Vec<Rank>,
    /// Where the input has the very events that `waits` are in.
    #[serde(skip)]
    pub stuck: Vec<StuckEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StuckEvent {
    pub track: TrackId,
    pub span: Span,
    /// Its place in `Hang::waits`.
    pub wait: usize,
}

impl Hang {
    /// "rank 3 never arrived".
    pub fn faults(&self) -> String {
        let faults = distinct(self.culprits.iter().map(Culprit::fault)).into_iter().map(|fault| {
            let ranks = self.culprits.iter().filter(|culprit| culprit.fault() == fault).map(|culprit| culprit.rank);
            format!("{} {}", rank_list(ranks), fault.words())
        });
        Vec::from_iter(faults).join(", and ")
    }

    pub fn quiet(&self) -> String {
        match self.quiet_ns {
            Nanos::ZERO => "no timeout is recorded; a job that was still running would look the same".to_owned(),
            time => format!("nothing completed for {time:#}"),
        }
    }

    pub fn culprit_hosts(&self) -> String {
        some_of(distinct(self.culprits.iter().filter_map(|culprit| culprit.host.as_deref())))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Culprit {
    pub rank: Rank,
    pub host: Option<String>,
    /// Where it stopped, if it could say.
    pub phase: Option<String>,
    /// Whether it was running, and its host could not be reached.
    pub unreachable: bool,
    #[serde(flatten)]
    pub dumped: Option<DumpedFault>,
}

/// What a flight-recorder dump shows of a culprit.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DumpedFault {
    pub fault: CulpritFault,
    /// Its last, or the one that shows its fault.
    pub call: Option<String>,
    /// What the rest of its group called instead.
    pub expected_call: Option<String>,
    /// Of `call`, the innermost frame first.
    pub stack: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CulpritFault {
    NeverArrived,
    /// Another operation, size or type than the rest of its group.
    OtherCall,
    /// It never finished what its peers did.
    DeviceStopped,
}

impl CulpritFault {
    /// They follow the ranks.
    pub fn words(self) -> &'static str {
        match self {
            Self::NeverArrived => "never arrived",
            Self::OtherCall => "called something else than the others",
            Self::DeviceStopped => "never finished a collective that the others did",
        }
    }
}

impl Culprit {
    /// One that never arrived.
    pub fn absent(rank: Rank, host: Option<String>, phase: Option<String>) -> Self {
        Self { rank, host, phase, unreachable: false, dumped: None }
    }

    pub fn fault(&self) -> CulpritFault {
        self.dumped.as_ref().map_or(CulpritFault::NeverArrived, |dumped| dumped.fault)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HangWait {
    pub ranks: Vec<Rank>,
    /// Empty in a dump, which does not say.
    pub phase: String,
    /// `None` in the proxy's own calls of all ranks.
    pub operation: Option<HungOperation>,
    /// The members that had not arrived. Where all that are known had, those that are not known.
    pub waiting_for: Vec<Rank>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HungOperation {
    pub op: OpKind,
    /// Among this phase's operations of these ranks on one stream, from 0. In a dump, the number that it records.
    pub index: u64,
    pub group: String,
    pub members: Vec<Rank>,
}
