//! Values of any size between the processes. An MPI error here ends the job.

use std::time::Duration;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const FIRST: u32 = 0;
/// MPI counts in 31 bits. A shorter message is a value's last.
const MESSAGE_BYTES: usize = 1 << 20;
/// MPI's own waiting spins, and would take a core from a process that reads.
const POLL_PERIOD: Duration = Duration::from_millis(1);
const PLAIN_DATA: &str = "processes of one version exchange plain data";

/// Dropping it shuts MPI down, which waits for all other processes.
pub struct MpiLink(Universe);

impl MpiLink {
    pub fn start() -> Self {
        Self(mpi::initialize_with_threading(Threading::Funneled).expect("MPI starts once").0)
    }

    pub fn size(&self) -> u32 {
        self.0.world().size() as u32
    }

    pub fn is_first(&self) -> bool {
        self.0.world().rank() as u32 == FIRST
    }

    /// Whether `value` is the same in all processes, which call this together.
    pub fn all_have(&self, value: &impl Serialize) -> bool {
        let (all, own) = (self.0.world(), postcard::to_stdvec(value).expect(PLAIN_DATA));
        let (first, mut firsts, mut length) = (all.process_at_rank(FIRST as i32), own.clone(), own.len() as u64);
        first.broadcast_into(&mut length);
        firsts.resize(length as usize, 0);
        first.broadcast_into(&mut firsts[..]);
        let mut differs = 0;
        all.all_reduce_into(&i32::from(own != firsts), &mut differs, SystemOperation::max());
        differs == 0
    }

    pub fn send(&self, to: u32, value: &impl Serialize) {
        self.send_bytes(to, &postcard::to_stdvec(value).expect(PLAIN_DATA));
    }

    pub fn receive<T: DeserializeOwned>(&self, from: u32) -> T {
        postcard::from_bytes(&self.receive_bytes(from)).expect(PLAIN_DATA)
    }

    pub fn send_bytes(&self, to: u32, bytes: &[u8]) {
        let (all, (whole, rest)) = (self.0.world(), bytes.split_at(bytes.len() / MESSAGE_BYTES * MESSAGE_BYTES));
        whole.chunks(MESSAGE_BYTES).chain([rest]).for_each(|message| all.process_at_rank(to as i32).send(message));
    }

    pub fn receive_bytes(&self, from: u32) -> Vec<u8> {
        let (all, mut bytes) = (self.0.world(), Vec::new());
        loop {
            let message: Vec<u8> = all.process_at_rank(from as i32).receive_vec().0;
            bytes.extend(&message);
            if message.len() < MESSAGE_BYTES {
                return bytes;
            }
        }
    }

    /// Sleeps until there is something to receive.
    pub fn wait_for(&self, from: u32) {
        while self.0.world().process_at_rank(from as i32).immediate_probe().is_none() {
            std::thread::sleep(POLL_PERIOD);
        }
    }
}
