//! Where a rank was when its job hung.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::block::{frame, from_json, kind, pack};
use super::records::GroupRecord;
use crate::units::{Nanos, OpKind, Rank};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastState {
    /// How long nothing had completed on this rank.
    pub quiet_ns: Nanos,
    /// How many phases it had entered. All ranks go through the same ones, in the same order.
    pub position: u64,
    /// That phase, in words that can follow "in".
    pub phase: String,
    pub activity: Activity,
    /// Those in which it had begun an operation in this phase.
    pub series: Vec<Progress>,
    /// Where it called the roll: the ranks that did not answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unheard: Vec<Rank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// In a call that all ranks make together.
    Meeting,
    /// In operations that `LastState::series` lists.
    Communicating,
    /// In compute, or in no operation at all.
    Alone,
    /// Its device did not say which instructions had ended.
    Unknown,
}

/// Operations that all who take part in them issue in the same order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Series {
    pub group: GroupRecord,
    pub stream: u8,
    /// The sender and the receiver, if it is one of sends.
    pub pair: Option<[Rank; 2]>,
}

impl Series {
    /// Ascending.
    pub fn members(&self) -> Vec<Rank> {
        self.pair.map_or_else(|| self.group.ranks().collect(), |[from, to]| vec![from.min(to), from.max(to)])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    #[serde(flatten)]
    pub series: Series,
    pub begun: u32,
    /// The last that was begun, if it has not ended.
    pub inside: Option<OpKind>,
}

impl LastState {
    /// After this, every rank that it names is in the job.
    pub fn check(&self, own: Rank, world_size: u32) -> Result<()> {
        GroupRecord::check_all(self.series.iter().map(|progress| &progress.series.group), own, world_size)?;
        let mut peers = self.series.iter().filter_map(|progress| progress.series.pair).flatten();
        ensure!(peers.all(|rank| rank.0 < world_size), "it names a rank that is not in the job");
        ensure!(self.series.iter().all(|progress| progress.begun > 0), "it lists a series that was not begun");
        Ok(())
    }
}

/// `None` takes back an earlier state. The body ends in its length, by which it is found from behind.
pub(super) fn hang_block(state: Option<&LastState>) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    pack(&mut body, &serde_json::to_vec(&state)?);
    body.extend((body.len() as u32 + 4).to_le_bytes());
    Ok(frame(kind::HANG, &body))
}

pub(super) fn read_hang(body: &[u8]) -> Result<Option<LastState>> {
    let (packed, _) = body.split_last_chunk::<4>().context("it is too short")?;
    from_json(packed)
}

/// What one rank's file says of a hang.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankHangState {
    pub rank: Rank,
    pub host: String,
    pub state: Option<LastState>,
}

impl RankHangState {
    /// Whether it is that of `rank`, and names only ranks of the job.
    pub fn fits(&self, rank: Rank, world_size: Option<u32>) -> bool {
        self.rank == rank && self.state.iter().all(|state| state.check(rank, world_size.unwrap_or(0)).is_ok())
    }
}
