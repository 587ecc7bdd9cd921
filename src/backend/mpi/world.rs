//! Start-up, and what ranks tell each other outside the measurement. An MPI error here ends the job.

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Group as _, Root, Source};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::MpiConnection;
use super::roll_call::RollCalls;
use crate::backend::process;
use crate::program::RankGroup;
use crate::units::{Nanos, Rank};

/// Open MPI sends its own messages with this tag while it connects a group. Ours have tag 0.
const CONNECT_TAG: i32 = 1;
const PLAIN_DATA: &str = "ranks exchange plain data";

/// Dropping it shuts MPI down, which waits for all other ranks.
pub struct World {
    /// First, so that it is dropped first.
    _roll_calls: Option<RollCalls>,
    all: SimpleCommunicator,
    /// The ranks that share this one's memory.
    local: SimpleCommunicator,
    threading: Threading,
    /// Last, so that it is dropped last.
    _universe: Universe,
}

impl World {
    /// `configured` is called when the environment is set, so it may start threads, and before MPI can hang.
    pub fn start(is_called_by_threads: bool, configured: impl FnOnce()) -> Self {
        // Without this, Open MPI started without mpirun needs ssh.
        process::default_variable("OMPI_MCA_ess_singleton_isolated", "1");
        process::keep_freed_memory();
        configured();
        // Open MPI gives up UCX for a slower transport, and may not say so, if that was built without threads.
        let wanted = if is_called_by_threads { Threading::Multiple } else { Threading::Funneled };
        let (universe, threading) = mpi::initialize_with_threading(wanted).expect("MPI starts once");
        let (all, _roll_calls) = (universe.world(), (threading == Threading::Multiple).then(RollCalls::allow));
        Self { _roll_calls, local: all.split_shared(all.rank()), all, threading, _universe: universe }
    }

    pub fn rank(&self) -> Rank {
        Rank(self.all.rank() as u32)
    }

    pub fn is_root(&self) -> bool {
        self.rank() == Rank::ROOT
    }

    pub fn size(&self) -> u32 {
        self.all.size() as u32
    }

    pub fn local_rank(&self) -> u32 {
        self.local.rank() as u32
    }

    pub fn local_size(&self) -> u32 {
        self.local.size() as u32
    }

    pub fn allows_threads(&self) -> bool {
        self.threading == Threading::Multiple
    }

    pub fn thread_level(&self) -> String {
        format!("MPI_THREAD_{:?}", self.threading).to_uppercase()
    }

    /// The library's name and version, without its build details.
    pub fn library() -> String {
        let text = mpi::environment::library_version().unwrap_or_default();
        let first = text.trim_start().split([',', '\n', '\0']).next().unwrap_or_default();
        first.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn barrier(&self) {
        self.all.barrier();
    }

    /// Element by element, over all ranks.
    pub fn max(&self, own: &[i64], greatest: &mut [i64]) {
        self.all.all_reduce_into(own, greatest, SystemOperation::max());
    }

    /// Over all ranks.
    pub fn longest(&self, own: Nanos) -> Nanos {
        let mut longest = [0];
        self.max(&[own.0], &mut longest);
        Nanos(longest[0])
    }

    /// Whether any rank says yes.
    pub fn any(&self, yes: bool) -> bool {
        self.first_with(yes).is_some()
    }

    /// The lowest of the ranks that say yes, and whether all do.
    pub fn first_with(&self, yes: bool) -> Option<(Rank, bool)> {
        let mut greatest = [0; 2];
        self.max(&[if yes { -i64::from(self.rank().0) } else { i64::MIN }, i64::from(!yes)], &mut greatest);
        (greatest[0] > i64::MIN).then(|| (Rank(-greatest[0] as u32), greatest[1] == 0))
    }

    /// Element by element, over this host's ranks.
    pub fn local_sum(&self, own: &[u64]) -> Vec<u64> {
        let mut sums = vec![0; own.len()];
        self.local.all_reduce_into(own, &mut sums[..], SystemOperation::sum());
        sums
    }

    /// The `value` of each of this host's ranks, in their order.
    pub fn local_gather(&self, value: i64) -> Vec<i64> {
        let mut values = vec![0; self.local_size() as usize];
        self.local.all_gather_into(&value, &mut values[..]);
        values
    }

    /// The `value` of rank `from`.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, from: Rank, value: &T) -> T {
        let root = self.all.process_at_rank(from.0 as i32);
        let mut json = serde_json::to_vec(value).expect(PLAIN_DATA);
        let mut length = json.len() as u64;
        root.broadcast_into(&mut length);
        json.resize(length as usize, 0);
        root.broadcast_into(&mut json[..]);
        serde_json::from_slice(&json).expect(PLAIN_DATA)
    }

    /// Every rank's `value` on rank 0, and nothing on the others.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Vec<T> {
        let root = self.all.process_at_rank(0);
        let mut json = serde_json::to_vec(value).expect(PLAIN_DATA);
        json.push(b'\n');
        let length = json.len() as i32;
        if !self.is_root() {
            root.gather_into(&length);
            root.gather_varcount_into(&json[..]);
            return Vec::new();
        }
        let mut lengths = vec![0; self.size() as usize];
        root.gather_into_root(&length, &mut lengths[..]);
        let starts: Vec<i32> =
            lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
        let mut all = vec![0u8; lengths.iter().sum::<i32>() as usize];
        root.gather_varcount_into_root(&json[..], &mut PartitionMut::new(&mut all[..], lengths, starts));
        serde_json::Deserializer::from_slice(&all).into_iter().map(|value| value.expect(PLAIN_DATA)).collect()
    }

    pub fn send(&self, to: Rank, words: &[i64]) {
        self.all.process_at_rank(to.0 as i32).send(words);
    }

    pub fn receive(&self, from: Rank, words: &mut [i64]) {
        self.all.process_at_rank(from.0 as i32).receive_into_with_tag(words, 0);
    }

    /// The words that the first member of `group` makes. Only the members call this.
    #[cfg(feature = "_loader")]
    pub fn hand_out<const N: usize>(
        &self,
        group: RankGroup,
        make: impl FnOnce() -> anyhow::Result<[i64; N]>,
    ) -> anyhow::Result<[i64; N]> {
        let mut words = [0; N];
        if self.rank() == group.first {
            words = make()?;
            group.ranks().skip(1).for_each(|member| self.send(member, &words));
        } else {
            self.receive(group.first, &mut words);
        }
        Ok(words)
    }

    /// A communicator of its own for `group`. Only the members call this.
    pub fn connect(&self, group: RankGroup) -> MpiConnection {
        if group.size == self.size() {
            return MpiConnection::new(self.all.duplicate());
        }
        let ranks: Vec<i32> = group.ranks().map(|rank| rank.0 as i32).collect();
        let comm = self.all.split_by_subgroup_with_tag(&self.all.group().include(&ranks), CONNECT_TAG);
        MpiConnection::new(comm.expect("a rank is a member of its own groups"))
    }

    /// Ends all ranks, for when they can no longer be asked to stop.
    pub fn abort(&self) -> ! {
        self.all.abort(1)
    }
}
