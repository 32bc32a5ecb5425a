//! Collective calls, and those that make communicators.

use std::ffi::c_int;

use super::{array, follow, then};
use crate::call::{Active, Collective, Data, Memory};
use crate::mpi::{Comm, Flow, Op, Request, Type};

/// Buffers that a call reads and writes. The size of each part and the datatype count only on the ranks that have them.
fn uses(reads: impl IntoIterator<Item = Memory>, writes: impl IntoIterator<Item = Memory>) -> Collective {
    Collective { reads: reads.into_iter().collect(), writes: writes.into_iter().collect() }
}

/// A buffer with `count` items for each of so many ranks. With no ranks it is not looked at.
fn parts(address: usize, count: impl Into<i64>, datatype: Type, ranks: usize) -> Option<Memory> {
    Data::new(address, count.into().saturating_mul(ranks as i64), datatype).memory()
}

/// The same with a count and a displacement for each rank.
unsafe fn varying(
    address: usize,
    counts: *const c_int,
    starts: *const c_int,
    datatype: Type,
    ranks: usize,
) -> Vec<Memory> {
    if ranks == 0 || Data::new(address, 0, datatype).is_in_place() {
        return Vec::new();
    }
    // SAFETY: a rank that has such a buffer gives both arrays.
    let parts = unsafe { array(counts, ranks).iter().zip(array(starts, ranks)) };
    parts
        .filter_map(|(&count, &start)| Some(Data::new(address, count, datatype).memory()?.shifted(start.into())))
        .collect()
}

fn only(is_root: bool, ranks: usize) -> usize {
    if is_root { ranks } else { 0 }
}

/// Defines the blocking and the nonblocking call. A row has the flow, and the buffers by the caller's rank and the
/// size.
macro_rules! collectives {
    ($($blocking:ident, $nonblocking:ident $(+ $large:ident)? ($($argument:ident: $type:ty),*) =
        $flow:expr, |$rank:pat_param, $size:pat_param| $buffers:expr;)*) => {$(
        mpi_calls! {
            $blocking $(+ $large)? ($($argument: $type,)* comm: Comm) = |call, forward| {
                let started = call.start_collective(comm, $flow, |$rank, $size| $buffers);
                started.into_iter().for_each(|started| call.finish_collective(started));
                forward()
            };
            $nonblocking $(+ $large)? ($($argument: $type,)* comm: Comm, request: *mut Request) = |call, forward| {
                let started = call.start_collective(comm, $flow, |$rank, $size| $buffers);
                follow(call, request, (forward(), started.map(Active::Collective)))
            };
        }
    )*};
}

type Counts = *const c_int;

collectives! {
    Barrier, Ibarrier() = Flow::AllToAll, |_, _| Collective::default();
    Bcast, Ibcast + c (buffer: usize, n: Count, t: Type, root: c_int) = Flow::FromRoot(root),
        |rank, _| uses(parts(buffer, n, t, only(rank == root, 1)), parts(buffer, n, t, only(rank != root, 1)));
    Reduce, Ireduce + c (from: usize, to: usize, n: Count, t: Type, op: Op, root: c_int) = Flow::ToRoot(root),
        |rank, _| uses(parts(from, n, t, 1), parts(to, n, t, only(rank == root, 1)));
    Allreduce, Iallreduce + c (from: usize, to: usize, n: Count, t: Type, op: Op) = Flow::AllToAll,
        |_, _| uses(parts(from, n, t, 1), parts(to, n, t, 1));
    Scan, Iscan + c (from: usize, to: usize, n: Count, t: Type, op: Op) = Flow::Prefix,
        |_, _| uses(parts(from, n, t, 1), parts(to, n, t, 1));
    Exscan, Iexscan + c (from: usize, to: usize, n: Count, t: Type, op: Op) = Flow::Prefix,
        |rank, _| uses(parts(from, n, t, 1), parts(to, n, t, only(rank > 0, 1)));
    Reduce_scatter_block, Ireduce_scatter_block + c (from: usize, to: usize, n: Count, t: Type, op: Op) =
        Flow::AllToAll,
        |_, size| uses(parts(from, n, t, size), parts(to, n, t, 1));
    Reduce_scatter, Ireduce_scatter(from: usize, to: usize, counts: Counts, t: Type, op: Op) =
        Flow::AllToAll, |rank, size| {
        let counts = array(counts, size);
        let all: i64 = counts.iter().map(|&count| i64::from(count)).sum();
        uses(parts(from, all, t, 1), counts.get(rank as usize).and_then(|&own| parts(to, own, t, 1)))
    };
    Gather, Igather + c (from: usize, n: Count, t: Type, to: usize, m: Count, u: Type, root: c_int) =
        Flow::ToRoot(root),
        |rank, size| uses(parts(from, n, t, 1), parts(to, m, u, only(rank == root, size)));
    Scatter, Iscatter + c (from: usize, n: Count, t: Type, to: usize, m: Count, u: Type, root: c_int) =
        Flow::FromRoot(root),
        |rank, size| uses(parts(from, n, t, only(rank == root, size)), parts(to, m, u, 1));
    Allgather, Iallgather + c (from: usize, n: Count, t: Type, to: usize, m: Count, u: Type) = Flow::AllToAll,
        |_, size| uses(parts(from, n, t, 1), parts(to, m, u, size));
    Alltoall, Ialltoall + c (from: usize, n: Count, t: Type, to: usize, m: Count, u: Type) = Flow::AllToAll,
        |_, size| uses(parts(from, n, t, size), parts(to, m, u, size));
    Gatherv, Igatherv(from: usize, n: c_int, t: Type, to: usize, m: Counts, at: Counts, u: Type, root: c_int) =
        Flow::ToRoot(root),
        |rank, size| uses(parts(from, n, t, 1), varying(to, m, at, u, only(rank == root, size)));
    Scatterv, Iscatterv(from: usize, n: Counts, at: Counts, t: Type, to: usize, m: c_int, u: Type, root: c_int) =
        Flow::FromRoot(root),
        |rank, size| uses(varying(from, n, at, t, only(rank == root, size)), parts(to, m, u, 1));
    Allgatherv, Iallgatherv(from: usize, n: c_int, t: Type, to: usize, m: Counts, at: Counts, u: Type) = Flow::AllToAll,
        |_, size| uses(parts(from, n, t, 1), varying(to, m, at, u, size));
    Alltoallv, Ialltoallv(from: usize, n: Counts, start: Counts, t: Type, to: usize, m: Counts, at: Counts, u: Type) =
        Flow::AllToAll,
        |_, size| uses(varying(from, n, start, t, size), varying(to, m, at, u, size));
}

/// Collectives whose buffers are not followed, by their arguments before the communicator.
macro_rules! orderings {
    ($($blocking:ident, $nonblocking:ident ($($argument:ident),*) = $flow:ident;)*) => {
        collectives! { $($blocking, $nonblocking($($argument: usize),*) = Flow::$flow, |_, _| Collective::default();)* }
    };
}

orderings! {
    Alltoallw, Ialltoallw(a, b, c, d, e, f, g, h) = AllToAll;
    Neighbor_allgather, Ineighbor_allgather(a, b, c, d, e, f) = Neighbours;
    Neighbor_allgatherv, Ineighbor_allgatherv(a, b, c, d, e, f, g) = Neighbours;
    Neighbor_alltoall, Ineighbor_alltoall(a, b, c, d, e, f) = Neighbours;
    Neighbor_alltoallv, Ineighbor_alltoallv(a, b, c, d, e, f, g, h) = Neighbours;
    Neighbor_alltoallw, Ineighbor_alltoallw(a, b, c, d, e, f, g, h) = Neighbours;
}

/// Calls that make a communicator, by their arguments before it.
macro_rules! constructors {
    ($($name:ident($($argument:ident),*);)*) => {
        mpi_calls! { $($name($($argument: usize,)* new: *mut Comm) =
            |call, forward| then(forward(), || call.introduce(*new));)* }
    };
}

constructors! {
    Comm_dup(a);
    Comm_dup_with_info(a, b);
    Comm_create(a, b);
    Comm_create_group(a, b, c);
    Comm_split(a, b, c);
    Comm_split_type(a, b, c, d);
    Intercomm_merge(a, b);
    Cart_create(a, b, c, d, e);
    Cart_sub(a, b);
    Graph_create(a, b, c, d, e);
    Dist_graph_create(a, b, c, d, e, f, g, h);
    Dist_graph_create_adjacent(a, b, c, d, e, f, g, h, i);
}

mpi_calls! {
    Comm_idup(comm: Comm, new: *mut Comm, request: *mut Request) = |call, forward| {
        let (id, code) = (call.begin_duplicate(comm), forward());
        follow(call, request, (code, id.zip(new.as_ref()).map(|(id, &comm)| Active::Duplicate { comm, id })))
    };
}
