//! Calls that give or take requests, or fill in statuses.
//!
//! Every function here needs arguments that are valid for MPI, and reads its results only after it has succeeded.

use std::ffi::c_int;

use crate::call::Call;
use crate::mpi::{StatusBuffer, Word, count, element, out};
use crate::queue::{Batch, Message, Operation, Status};

/// Most calls have no more requests, and then nothing is allocated.
const FEW: usize = 4;

/// Where a call says which of its requests it completed.
#[derive(Clone, Copy)]
pub enum Completes {
    All,
    /// All, if this flag is set.
    AllIf(Word),
    /// That at this index, if there is one.
    One(Word),
    /// So many, at these indices.
    Some(Word, Word),
}

#[inline(always)]
fn with_room<T: Copy + Default, R>(length: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let (mut few, mut many) = ([T::default(); FEW], Vec::new());
    if length > FEW {
        many.resize(length, T::default());
    }
    work(few.get_mut(..length).unwrap_or(&mut many))
}

impl Call {
    /// The program's statuses, or `ours` where it ignores them. Only they tell a message's sender and size.
    fn statuses_or(&self, theirs: Word, ours: &mut [StatusBuffer]) -> Word {
        if theirs == self.mpi.no_status { out(ours) } else { theirs }
    }

    /// A blocking receive. `real` takes the status.
    #[inline(always)]
    pub unsafe fn receiving<const N: usize>(
        &self,
        operations: [Operation; N],
        status: Word,
        real: impl FnOnce(Word) -> c_int,
    ) -> c_int {
        let mut ours = [StatusBuffer::default()];
        let status = self.statuses_or(status, &mut ours);
        let returned =
            self.run(|batch| operations.iter().for_each(|&one| batch.push(Message::Begins(one))), || real(status));
        // SAFETY: MPI has filled it in.
        self.leave(returned, |batch| batch.push(Message::Received(unsafe { self.mpi.status_at(status, 0) })))
    }

    #[inline(always)]
    pub unsafe fn posting(&self, operation: Operation, request: Word, real: impl FnOnce() -> c_int) -> c_int {
        let returned = self.run(|batch| batch.push(Message::Begins(operation)), real);
        // SAFETY: MPI has filled it in.
        self.leave(returned, |batch| batch.push(Message::Request(unsafe { self.mpi.handle_at(request, 0) })))
    }

    pub unsafe fn defining(&self, operation: Operation, request: Word, real: impl FnOnce() -> c_int) -> c_int {
        let returned = self.run(|batch| batch.push(Message::Defines(operation)), real);
        // SAFETY: MPI has filled it in.
        self.leave(returned, |batch| batch.push(Message::Persistent(unsafe { self.mpi.handle_at(request, 0) })))
    }

    /// The first `length` of `array`, for as long as that is not changed.
    pub unsafe fn handles(&self, length: Word, array: Word) -> impl Iterator<Item = u64> {
        // SAFETY: the array has that length. MPI refuses a null one.
        (0..if array == 0 { 0 } else { count(length) }).map(move |index| unsafe { self.mpi.handle_at(array, index) })
    }

    /// A wait, or with `is_test` a test. `real` takes the statuses.
    #[inline(always)]
    pub unsafe fn completing(
        &self,
        (length, requests, statuses): (Word, Word, Word),
        (completes, is_test): (Completes, bool),
        real: impl FnOnce(Word) -> c_int,
    ) -> c_int {
        let status_count = if matches!(completes, Completes::One(_)) { 1 } else { count(length) };
        with_room(count(length), |handles| {
            // SAFETY: the arguments are valid. MPI clears the requests that it completes, so they are copied first.
            handles.iter_mut().zip(unsafe { self.handles(length, requests) }).for_each(|(copy, one)| *copy = one);
            with_room(status_count, |ours| {
                let statuses = self.statuses_or(statuses, ours);
                // SAFETY: this is asked only once MPI has succeeded.
                let completed = || unsafe { self.completed(handles, statuses, completes) };
                if is_test {
                    return self.poll(
                        || real(statuses),
                        || completed().map(|(request, status)| Message::Completed { request, status }),
                    );
                }
                let awaits = |batch: &mut Batch<'_>| handles.iter().for_each(|&one| batch.push(Message::Awaits(one)));
                self.leave(self.run(awaits, || real(statuses)), |batch| {
                    completed().for_each(|(request, status)| batch.push(Message::Completed { request, status }))
                })
            })
        })
    }

    #[inline(always)]
    unsafe fn completed(
        &self,
        handles: &[u64],
        statuses: Word,
        completes: Completes,
    ) -> impl Iterator<Item = (u64, Status)> {
        // SAFETY: MPI has filled in these numbers. `MPI_UNDEFINED` is negative.
        let number = |array, place| usize::try_from(unsafe { element::<c_int>(array, place) }).ok();
        let (length, indices) = match completes {
            Completes::AllIf(flag) if number(flag, 0) == Some(0) => (0, None),
            Completes::All | Completes::AllIf(_) => (handles.len(), None),
            Completes::One(index) => (1, Some(index)),
            Completes::Some(length, indices) => (number(length, 0).unwrap_or(0), Some(indices)),
        };
        (0..length).filter_map(move |place| {
            let request = *handles.get(indices.map_or(Some(place), |indices| number(indices, place))?)?;
            // SAFETY: MPI has filled in a status for each that it completed.
            let completed = || (request, unsafe { self.mpi.status_at(statuses, place) });
            (request != self.mpi.handle(self.mpi.no_request)).then(completed)
        })
    }

    /// A probe that does not block. If it is a matching one, it begins a receive under the handle of its message.
    pub unsafe fn probing(
        &self,
        flag: Word,
        matching: Option<(Operation, Word)>,
        real: impl FnOnce() -> c_int,
    ) -> c_int {
        // SAFETY: MPI has filled in the flag, and with that the message.
        self.poll(real, || unsafe {
            let begun =
                |(receive, message)| [Message::Begins(receive), Message::Request(self.mpi.handle_at(message, 0))];
            let found = || matching.map(begun).into_iter().flatten().chain([Message::Probed]);
            (element::<c_int>(flag, 0) != 0).then(found).into_iter().flatten()
        })
    }

    /// `MPI_Imrecv`.
    pub unsafe fn renaming(&self, message: Word, request: Word, real: impl FnOnce() -> c_int) -> c_int {
        // SAFETY: the message is valid before the call, and the request after it.
        unsafe {
            let message = self.mpi.handle_at(message, 0);
            self.leave(self.run(|_| (), real), |batch| {
                batch.push(Message::Renamed { message, request: self.mpi.handle_at(request, 0) })
            })
        }
    }
}
