//! What a call's arguments say of the operation that it begins.
//!
//! Every function here needs arguments that are valid for MPI, and touches only those that MPI would.

use std::ffi::c_int;

use crate::call::Call;
use crate::mpi::{Word, count, element, query, real};
use crate::queue::{Operation, Peer, Traffic};

/// The arguments that give a collective's size: its whole array on one rank, as nccl-tests counts it.
#[derive(Clone, Copy)]
pub enum Size {
    Unknown,
    Empty,
    /// A count and a type.
    Whole(Word, Word),
    /// The same, for each member.
    Each(Word, Word),
    /// An array of counts, one for each member, and a type.
    Counts(Word, Word),
    /// `Each`, from the first pair on the root and from the second elsewhere.
    Rooted {
        root: Word,
        on_root: (Word, Word),
        elsewhere: (Word, Word),
    },
}

unsafe fn bytes(elements: usize, datatype: Word) -> i64 {
    let mut each = 0i64;
    if elements > 0 {
        // SAFETY: the type is valid, and an `MPI_Count` has 64 bits.
        unsafe { real!("PMPI_Type_size_x", datatype, super::mpi::out(&mut each)) };
    }
    each.saturating_mul(elements as i64)
}

impl Call {
    #[inline(always)]
    pub unsafe fn send(&self, elements: Word, datatype: Word, to: Word, tag: Word, communicator: Word) -> Operation {
        // SAFETY: the type is valid.
        let bytes = unsafe { bytes(count(elements), datatype) };
        Operation { traffic: Traffic::Send, bytes, ..self.receive(to, tag, communicator) }
    }

    #[inline(always)]
    pub fn receive(&self, from: Word, tag: Word, communicator: Word) -> Operation {
        let (communicator, peer) = (self.mpi.handle(communicator), self.mpi.peer(from));
        Operation { traffic: Traffic::Receive, communicator, peer, tag: tag as c_int, bytes: -1 }
    }

    #[inline(always)]
    pub unsafe fn collective(&self, traffic: Traffic, size: Size, communicator: Word) -> Operation {
        // SAFETY: the arguments are valid. Other ones count between two groups, so there none is read.
        let bytes = unsafe {
            let members = || query!("PMPI_Comm_size", communicator);
            let is_within_group = self.mpi.handle(communicator) != self.mpi.handle(self.mpi.no_communicator)
                && query!("PMPI_Comm_test_inter", communicator) == 0;
            match if is_within_group { size } else { Size::Unknown } {
                Size::Unknown => -1,
                Size::Empty => 0,
                Size::Whole(elements, datatype) => bytes(count(elements), datatype),
                Size::Each(elements, datatype) => bytes(count(elements) * members(), datatype),
                Size::Counts(counts, datatype) => {
                    bytes((0..members()).map(|member| count(element::<c_int>(counts, member) as Word)).sum(), datatype)
                }
                Size::Rooted { root, on_root, elsewhere } => {
                    let is_root = query!("PMPI_Comm_rank", communicator) == count(root);
                    let (elements, datatype) = if is_root { on_root } else { elsewhere };
                    bytes(count(elements) * members(), datatype)
                }
            }
        };
        Operation { traffic, communicator: self.mpi.handle(communicator), peer: Peer::Any, tag: 0, bytes }
    }
}
