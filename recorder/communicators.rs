//! Calls that make communicators. Nothing is sent to name one: the writer does that from its parent and its members.

use std::ffi::c_int;

use crate::call::Call;
use crate::mpi::{Word, out, query, real};
use crate::queue::Message;

#[derive(Clone, Copy)]
pub enum Creation {
    /// All members of the parent take part.
    ByParent,
    /// The same, but it cannot be used yet. It has its parent's members.
    Pending,
    /// With this tag.
    ByMembers(Word),
}

impl Call {
    /// # Safety
    /// The arguments are valid for MPI, and `real` writes the new handle to `place`.
    pub unsafe fn creating(&self, how: Creation, parent: Word, place: Word, real: impl FnOnce() -> c_int) -> c_int {
        self.leave(self.run(|_| (), real), |batch| {
            // SAFETY: MPI has succeeded.
            let communicator = unsafe { self.mpi.handle_at(place, 0) };
            let like = if matches!(how, Creation::Pending) { parent } else { communicator as Word };
            // SAFETY: so that is null or valid.
            let members = unsafe { self.members(like) };
            let (only_members, tag) =
                if let Creation::ByMembers(tag) = how { (true, tag as c_int) } else { (false, 0) };
            let created = Message::Created { parent: self.mpi.handle(parent), communicator, only_members, tag };
            batch.extend(members.into_iter().map(Message::Member).chain([created]));
        })
    }

    /// As ranks of the job. None of one that is null, joins two groups or reaches into another job.
    unsafe fn members(&self, communicator: Word) -> Vec<u32> {
        let (mut group, mut world): (Word, Word) = (0, 0);
        // SAFETY: the communicator is valid where it is not null, and both arrays have its size.
        unsafe {
            if self.mpi.handle(communicator) == self.mpi.handle(self.mpi.no_communicator)
                || query!("PMPI_Comm_test_inter", communicator) != 0
            {
                return Vec::new();
            }
            let mut own = Vec::from_iter(0..query!("PMPI_Comm_size", communicator) as c_int);
            let mut ranks = own.clone();
            real!("PMPI_Comm_group", communicator, out(&mut group));
            real!("PMPI_Comm_group", self.mpi.world, out(&mut world));
            real!("PMPI_Group_translate_ranks", group, own.len(), out(&mut own[..]), world, out(&mut ranks[..]));
            real!("PMPI_Group_free", out(&mut group));
            real!("PMPI_Group_free", out(&mut world));
            ranks.into_iter().map(u32::try_from).collect::<Result<_, _>>().unwrap_or_default()
        }
    }
}
