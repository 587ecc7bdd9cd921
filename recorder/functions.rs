//! The table of the functions that are recorded.
//!
//! Each is defined as `MPI_X` and as `PMPI_X`. The Fortran bindings of both MPIs call one or the other, so they need no
//! functions of their own.

use std::ffi::c_int;

use crate::call::{Call, site};
use crate::communicators::Creation::{ByMembers, ByParent, Pending};
use crate::life;
use crate::mpi::{Word, real};
use crate::operations::Size::{Counts, Each, Empty, Rooted, Unknown, Whole};
use crate::queue::Message::{CommunicatorFreed, RequestFreed, Starts};
use crate::queue::{FunctionName as Name, Traffic};
use crate::requests::Completes::{self, All, AllIf, One};

/// Defines both names of a function. In `$body`, `$real` calls the one that it hides.
macro_rules! export {
    ($name:ident $arguments:tt |$real:ident| $body:expr) => {
        export!("MPI_", $name $arguments |$real| $body);
        export!("PMPI_", $name $arguments |$real| $body);
    };
    ($prefix:literal, $name:ident($($argument:ident)*) |$real:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            unsafe extern "C-unwind" fn exported($($argument: Word),*) -> c_int {
                // SAFETY: the program calls this as it would MPI's own, so the arguments are valid for that.
                unsafe {
                    let $real = |$($argument),*| real!(concat!($prefix, stringify!($name)) $(, $argument)*);
                    $body
                }
            }
        };
    };
}

/// Rows of `NAMES(ARGUMENTS) => HOW;`. In `HOW`, `$real()` makes the call. Where a row names an argument in brackets,
/// `$real` takes another value for that.
macro_rules! recorded {
    (|$call:ident, $real:ident| $($($name:ident)|+ ($($argument:ident)*) $([$changed:ident])? => $how:expr;)*) => {
        $(recorded!(@row $call $real ($($name)+) ($($argument)*) [$($changed)?] $how);)*
    };
    (@row $call:ident $real:ident ($($name:ident)+) $arguments:tt $changed:tt $how:expr) => {
        $(recorded!(@one $call $real $name $arguments $changed $how);)+
    };
    (@one $call:ident $real:ident $name:ident ($($argument:ident)*) [$($changed:ident)?] $how:expr) => {
        export!($name($($argument)*) |hidden| match Call::begin(&const { Name::new(stringify!($name)) }, site()) {
            None => hidden($($argument),*),
            Some($call) => {
                let $real = |$($changed)?| hidden($($argument),*);
                $how
            }
        });
    };
}

/// Rows of `BLOCKING NONBLOCKING(ARGUMENTS) => TRAFFIC, SIZE;`, without the communicator and the request that follow.
macro_rules! collectives {
    ($($blocking:ident $posted:ident($($argument:ident)*) => $traffic:ident, $size:expr;)*) => {$(
        recorded! { |call, real|
            $blocking($($argument)* comm) => call.blocking(call.collective(Traffic::$traffic, $size, comm), real);
            $posted($($argument)* comm request) =>
                call.posting(call.collective(Traffic::$traffic, $size, comm), request, real);
        }
    )*};
}

export!(Init(argc argv) |real| life::init(|| real(argc, argv)));
export!(Init_thread(argc argv wanted given) |real| life::init(|| real(argc, argv, wanted, given)));
export!(Finalize() | real | life::finalize(real));

collectives! {
    Barrier Ibarrier() => OtherCollective, Empty;
    Bcast Ibcast(data n ty root) => Broadcast, Whole(n, ty);
    Reduce Ireduce(from to n ty op root) => Reduce, Whole(n, ty);
    Allreduce Iallreduce(from to n ty op) => AllReduce, Whole(n, ty);
    Scan Iscan(from to n ty op) => Reduce, Whole(n, ty);
    Exscan Iexscan(from to n ty op) => Reduce, Whole(n, ty);
    Reduce_scatter Ireduce_scatter(from to counts ty op) => ReduceScatter, Counts(counts, ty);
    Reduce_scatter_block Ireduce_scatter_block(from to n ty op) => ReduceScatter, Each(n, ty);
    Gather Igather(from m sent to n ty root) => Reduce, Rooted { root, on_root: (n, ty), elsewhere: (m, sent) };
    Scatter Iscatter(from m sent to n ty root) => Broadcast, Rooted { root, on_root: (m, sent), elsewhere: (n, ty) };
    Gatherv Igatherv(from m sent to counts places ty root) => Reduce, Unknown;
    Scatterv Iscatterv(from counts places sent to n ty root) => Broadcast, Unknown;
    Allgather Iallgather(from m sent to n ty) => AllGather, Each(n, ty);
    Allgatherv Iallgatherv(from m sent to counts places ty) => AllGather, Counts(counts, ty);
    Alltoall Ialltoall(from m sent to n ty) => AllToAll, Each(n, ty);
    Alltoallv Ialltoallv(from ms starts sent to counts places ty) => AllToAll, Counts(counts, ty);
    Alltoallw Ialltoallw(from ms starts sent to counts places types) => AllToAll, Unknown;
    Neighbor_allgather Ineighbor_allgather(from m sent to n ty) => OtherCollective, Unknown;
    Neighbor_allgatherv Ineighbor_allgatherv(from m sent to counts places ty) => OtherCollective, Unknown;
    Neighbor_alltoall Ineighbor_alltoall(from m sent to n ty) => OtherCollective, Unknown;
    Neighbor_alltoallv Ineighbor_alltoallv(from ms starts sent to counts places ty) => OtherCollective, Unknown;
    Neighbor_alltoallw Ineighbor_alltoallw(from ms starts sent to counts places types) => OtherCollective, Unknown;
}

recorded! { |call, real|
    Send | Ssend | Bsend | Rsend(data n ty to tag comm) => call.blocking(call.send(n, ty, to, tag, comm), real);
    Isend | Issend | Ibsend | Irsend(data n ty to tag comm request) =>
        call.posting(call.send(n, ty, to, tag, comm), request, real);
    Send_init | Ssend_init | Bsend_init | Rsend_init(data n ty to tag comm request) =>
        call.defining(call.send(n, ty, to, tag, comm), request, real);
    Recv(data n ty from tag comm status) [status] => call.receiving([call.receive(from, tag, comm)], status, real);
    Irecv(data n ty from tag comm request) => call.posting(call.receive(from, tag, comm), request, real);
    Recv_init(data n ty from tag comm request) => call.defining(call.receive(from, tag, comm), request, real);
    Sendrecv(sent m ty to tag room n room_ty from wanted comm status) [status] =>
        call.receiving([call.send(m, ty, to, tag, comm), call.receive(from, wanted, comm)], status, real);
    Sendrecv_replace(data n ty to tag from wanted comm status) [status] =>
        call.receiving([call.send(n, ty, to, tag, comm), call.receive(from, wanted, comm)], status, real);

    Probe(from tag comm status) => call.plain(None, real);
    Iprobe(from tag comm flag status) => call.probing(flag, None, real);
    Mprobe(from tag comm message status) => call.posting(call.receive(from, tag, comm), message, real);
    Improbe(from tag comm flag message status) =>
        call.probing(flag, Some((call.receive(from, tag, comm), message)), real);
    Mrecv(data n ty message status) [status] => call.completing((1, message, status), (All, false), real);
    Imrecv(data n ty message request) => call.renaming(message, request, real);

    Start(request) => call.plain(call.handles(1, request).map(Starts), real);
    Startall(n requests) => call.plain(call.handles(n, requests).map(Starts), real);
    Request_free(request) => call.plain(call.handles(1, request).map(RequestFreed), real);
    Wait(request status) [status] => call.completing((1, request, status), (All, false), real);
    Waitall(n requests statuses) [statuses] => call.completing((n, requests, statuses), (All, false), real);
    Waitany(n requests index status) [status] => call.completing((n, requests, status), (One(index), false), real);
    Waitsome(n requests done indices statuses) [statuses] =>
        call.completing((n, requests, statuses), (Completes::Some(done, indices), false), real);
    Test(request flag status) [status] => call.completing((1, request, status), (AllIf(flag), true), real);
    Testall(n requests flag statuses) [statuses] => call.completing((n, requests, statuses), (AllIf(flag), true), real);
    Testany(n requests index flag status) [status] => call.completing((n, requests, status), (One(index), true), real);
    Testsome(n requests done indices statuses) [statuses] =>
        call.completing((n, requests, statuses), (Completes::Some(done, indices), true), real);

    Comm_dup(comm new) => call.creating(ByParent, comm, new, real);
    Comm_idup(comm new request) => call.creating(Pending, comm, new, real);
    Comm_dup_with_info | Comm_create | Cart_sub(comm how new) => call.creating(ByParent, comm, new, real);
    Comm_create_group(comm group tag new) => call.creating(ByMembers(tag), comm, new, real);
    Intercomm_merge(comm high new) => call.creating(ByMembers(0), comm, new, real);
    Comm_split(comm color key new) => call.creating(ByParent, comm, new, real);
    Comm_split_type(comm kind key info new) => call.creating(ByParent, comm, new, real);
    Cart_create | Graph_create(comm n shape links reorder new) => call.creating(ByParent, comm, new, real);
    Dist_graph_create(comm n from degrees to weights info reorder new) => call.creating(ByParent, comm, new, real);
    Dist_graph_create_adjacent(comm m from from_weights n to to_weights info reorder new) =>
        call.creating(ByParent, comm, new, real);
    Comm_free | Comm_disconnect(comm) => call.plain(call.handles(1, comm).map(CommunicatorFreed), real);

    // These may wait for other ranks, so their time is not the rank's own work.
    Win_free | Win_complete | Win_wait | Win_flush_all | Win_unlock_all | File_close | File_sync(a) =>
        call.plain(None, real);
    Win_fence | Win_flush | Win_unlock(a b) => call.plain(None, real);
    Win_start(a b c) => call.plain(None, real);
    Win_lock(a b c d) => call.plain(None, real);
    File_open | File_read_all | File_write_all(a b c d e) => call.plain(None, real);
    Win_create | Win_allocate | Win_allocate_shared | Intercomm_create | File_set_view | File_read_at_all
        | File_write_at_all(a b c d e f) => call.plain(None, real);
}
