//! The MPI calls that the checker makes for itself.
//!
//! A handle comes only from an argument of the program's call, or from MPI. Using it is as safe as that call is.

use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use ffi_headers::mpi as ffi;
pub use ffi_headers::mpi::{MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS, MPI_Status as Status};
use ompi_host::datatype::{self, Datatype};
use ompi_host::library::symbol;
use ompi_host::pmpi;
use osc_data::Layout;

macro_rules! handles {
    ($($name:ident: $raw:ty),*) => {$(
        #[derive(Clone, Copy, Eq, Hash, PartialEq)]
        #[repr(transparent)]
        pub struct $name(usize);

        impl $name {
            pub fn raw(self) -> $raw {
                std::ptr::with_exposed_provenance_mut(self.0)
            }
        }
    )*};
}

handles!(Comm: ffi::MPI_Comm, Group: ffi::MPI_Group, Op: ffi::MPI_Op, Request: ffi::MPI_Request,
    Type: ffi::MPI_Datatype, Win: ffi::MPI_Win);

/// A predefined handle, which in Open MPI is the address of a global.
macro_rules! predefined {
    ($kind:ident, $name:literal) => {{
        static ADDRESS: LazyLock<usize> = LazyLock::new(|| symbol($name).expose_provenance());
        $kind(*ADDRESS)
    }};
}

/// Whether the program's MPI has Open MPI's handles and constants.
pub fn is_open_mpi() -> bool {
    Comm::world().0 != 0 && !ompi_host::library::has_standard_abi()
}

/// Whether MPI has the calls whose counts are arrays of large counts.
pub fn has_large_vector_calls() -> bool {
    !symbol(c"PMPI_Allgatherv_c").is_null()
}

pub fn is_threaded() -> bool {
    // SAFETY: MPI has started.
    answer(|level| unsafe { pmpi!(PMPI_Query_thread(level)) }) == ffi::MPI_THREAD_MULTIPLE as c_int
}

/// Runs `call` with a place for its answer.
fn answer<T: Default>(call: impl FnOnce(*mut T) -> c_int) -> T {
    let mut value = T::default();
    call(&mut value);
    value
}

impl Op {
    pub fn max() -> Self {
        predefined!(Op, c"ompi_mpi_op_max")
    }

    pub fn sum() -> Self {
        predefined!(Op, c"ompi_mpi_op_sum")
    }

    pub fn no_op() -> Self {
        predefined!(Op, c"ompi_mpi_op_no_op")
    }

    pub fn decode(self) -> Option<osc_data::Op> {
        datatype::op(self.raw())
    }
}

impl Type {
    pub fn word() -> Self {
        predefined!(Type, c"ompi_mpi_uint64_t")
    }

    fn byte() -> Self {
        predefined!(Type, c"ompi_mpi_byte")
    }

    pub fn layout(self) -> Option<Arc<Layout>> {
        // SAFETY: see the module.
        datatype::layout(unsafe { Datatype::from_raw(self.raw()) }).ok()
    }
}

impl Group {
    /// The number of each member in `other`, if all are there.
    pub fn ranks_in(self, other: Self) -> Option<Vec<u32>> {
        // SAFETY: see the module. Both arrays have an entry for each member.
        unsafe {
            let size = answer(|size| pmpi!(PMPI_Group_size(self.raw(), size)));
            let own: Vec<c_int> = (0..size).collect();
            let mut theirs = own.clone();
            if size > 0 {
                pmpi!(PMPI_Group_translate_ranks(self.raw(), size, own.as_ptr(), other.raw(), theirs.as_mut_ptr()));
            }
            theirs.into_iter().map(|rank| rank.try_into().ok()).collect()
        }
    }

    /// The same, and the group is freed.
    fn into_ranks_in(mut self, other: Self) -> Option<Vec<u32>> {
        let ranks = self.ranks_in(other);
        // SAFETY: the group is the checker's own.
        unsafe { pmpi!(PMPI_Group_free((&raw mut self).cast())) };
        ranks
    }
}

/// From whom to whom a collective call carries data.
#[derive(Clone, Copy)]
pub enum Flow {
    AllToAll,
    FromRoot(c_int),
    ToRoot(c_int),
    /// From each rank to those above it.
    Prefix,
    /// Along the edges of the communicator's topology.
    Neighbours,
}

/// A nonblocking call, with the memory that it uses. Dropping it before its end leaks that.
pub struct InFlight<T> {
    request: Request,
    memory: Option<(Vec<T>, Vec<T>)>,
}

impl<T> InFlight<T> {
    /// `start` may keep the addresses of both vectors until its request is complete.
    fn start(
        mut input: Vec<T>,
        mut output: Vec<T>,
        start: impl FnOnce(*mut c_void, *mut c_void, *mut ffi::MPI_Request) -> c_int,
    ) -> Self {
        let mut request = Request::null();
        start(input.as_mut_ptr().cast(), output.as_mut_ptr().cast(), (&raw mut request).cast());
        Self { request, memory: Some((input, output)) }
    }

    /// The output, once the call is over.
    pub fn test(&mut self) -> Option<Vec<T>> {
        // SAFETY: the request is this call's, or null.
        let is_over = answer(|flag| unsafe { pmpi!(PMPI_Test((&raw mut self.request).cast(), flag, null_mut())) }) != 0;
        self.memory.take_if(|_| is_over).map(|(_, output)| output)
    }
}

impl<T> Drop for InFlight<T> {
    fn drop(&mut self) {
        std::mem::forget(self.memory.take());
    }
}

type Attribute = Arc<dyn Any + Send + Sync>;

impl Comm {
    pub fn world() -> Self {
        predefined!(Comm, c"ompi_mpi_comm_world")
    }

    pub fn alone() -> Self {
        predefined!(Comm, c"ompi_mpi_comm_self")
    }

    pub fn is_null(self) -> bool {
        self.0 == 0 || self == predefined!(Comm, c"ompi_mpi_comm_null")
    }

    pub fn rank(self) -> u32 {
        // SAFETY: see the module.
        answer(|rank| unsafe { pmpi!(PMPI_Comm_rank(self.raw(), rank)) }) as u32
    }

    pub fn size(self) -> u32 {
        // SAFETY: see the module.
        answer(|size| unsafe { pmpi!(PMPI_Comm_size(self.raw(), size)) }) as u32
    }

    pub fn group(self) -> Group {
        // SAFETY: see the module.
        Group(answer(|group: *mut usize| unsafe { pmpi!(PMPI_Comm_group(self.raw(), group.cast())) }))
    }

    /// The numbers in `job` of its own group, and of the remote one if it has one. `None` if any rank is not there.
    pub fn groups_in(self, job: Group) -> Option<(Vec<u32>, Option<Vec<u32>>)> {
        let own = self.group().into_ranks_in(job)?;
        // SAFETY: see the module.
        unsafe {
            if answer(|flag| pmpi!(PMPI_Comm_test_inter(self.raw(), flag))) == 0 {
                return Some((own, None));
            }
            let remote = Group(answer(|group: *mut usize| pmpi!(PMPI_Comm_remote_group(self.raw(), group.cast()))));
            Some((own, Some(remote.into_ranks_in(job)?)))
        }
    }

    pub fn duplicate(self) -> Self {
        // SAFETY: see the module.
        Self(answer(|new: *mut usize| unsafe { pmpi!(PMPI_Comm_dup(self.raw(), new.cast())) }))
    }

    pub fn abort(self) {
        // SAFETY: see the module.
        unsafe { pmpi!(PMPI_Abort(self.raw(), 1)) };
    }

    /// The words of all ranks, in their order.
    pub fn gather<const N: usize>(self, own: [u64; N]) -> Vec<[u64; N]> {
        let mut all = vec![[0; N]; self.size() as usize];
        let (count, word) = (N as c_int, Type::word().raw());
        // SAFETY: the array has room for each rank.
        unsafe {
            pmpi!(PMPI_Allgather(own.as_ptr().cast(), count, word, all.as_mut_ptr().cast(), count, word, self.raw()))
        };
        all
    }

    /// How many ranks send to this one in a neighbourhood collective, if it has a topology.
    pub fn neighbours(self) -> Option<usize> {
        let comm = self.raw();
        // SAFETY: see the module.
        let count = unsafe {
            match answer(|kind| pmpi!(PMPI_Topo_test(comm, kind))) {
                ffi::MPI_CART => 2 * answer(|dimensions| pmpi!(PMPI_Cartdim_get(comm, dimensions))),
                ffi::MPI_GRAPH => answer(|count| pmpi!(PMPI_Graph_neighbors_count(comm, self.rank() as c_int, count))),
                ffi::MPI_DIST_GRAPH => {
                    answer(|count| pmpi!(PMPI_Dist_graph_neighbors_count(comm, count, &mut 0, &mut 0)))
                }
                _ => return None,
            }
        };
        Some(count as usize)
    }

    /// Starts to combine words along `flow`. A rank to which nothing flows gets its own. Those of neighbours come one
    /// after the other.
    pub fn combine(self, words: Vec<u64>, op: Op, flow: Flow) -> InFlight<u64> {
        let (count, word, op, comm) = (words.len() as c_int, Type::word().raw(), op.raw(), self.raw());
        let copies = if let Flow::Neighbours = flow { self.neighbours().unwrap_or(0).max(1) } else { 1 };
        let room = words.repeat(copies);
        // SAFETY: the vectors have `count` words for each rank that they stand for, and live until the request is
        // complete.
        InFlight::start(words, room, |own, result, request| unsafe {
            match flow {
                Flow::AllToAll => pmpi!(PMPI_Iallreduce(own, result, count, word, op, comm, request)),
                Flow::FromRoot(root) => pmpi!(PMPI_Ibcast(result, count, word, root, comm, request)),
                Flow::ToRoot(root) => pmpi!(PMPI_Ireduce(own, result, count, word, op, root, comm, request)),
                Flow::Neighbours => {
                    pmpi!(PMPI_Ineighbor_allgather(own, count, word, result, count, word, comm, request))
                }
                Flow::Prefix => pmpi!(PMPI_Iscan(own, result, count, word, op, comm, request)),
            }
        })
    }

    /// With `until_matched`, the send is not over before its receiver has taken it.
    pub fn send(self, bytes: Vec<u8>, to: u32, tag: c_int, until_matched: bool) -> InFlight<u8> {
        let count = bytes.len().try_into().expect("a message of the checker is below 2 GiB");
        let (byte, to, comm) = (Type::byte().raw(), to as c_int, self.raw());
        // SAFETY: the vector has `count` bytes, and lives until the request is complete.
        InFlight::start(bytes, Vec::new(), |bytes, _, request| unsafe {
            match until_matched {
                true => pmpi!(PMPI_Issend(bytes, count, byte, to, tag, comm, request)),
                false => pmpi!(PMPI_Isend(bytes, count, byte, to, tag, comm, request)),
            }
        })
    }

    /// Starts to receive a message, if one has come. Also returns its source and tag.
    pub fn receive_any(self) -> Option<((u32, c_int), InFlight<u8>)> {
        let (mut message, mut status) = (null_mut(), Status::default());
        // SAFETY: the vector has the message's size, and lives until the request is complete.
        unsafe {
            let probe =
                |flag| pmpi!(PMPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, self.raw(), flag, &mut message, &mut status));
            (answer(probe) != 0).then(|| {
                let receive = InFlight::start(Vec::new(), vec![0; status._ucount], |_, bytes, request| {
                    pmpi!(PMPI_Imrecv(bytes, status._ucount as c_int, Type::byte().raw(), &mut message, request))
                });
                ((status.MPI_SOURCE as u32, status.MPI_TAG), receive)
            })
        }
    }

    /// Whether a receive would find a message, or fail.
    pub fn has_message(self, source: c_int, tag: c_int) -> bool {
        let mut flag = 0;
        // SAFETY: see the module.
        unsafe { pmpi!(PMPI_Iprobe(source, tag, self.raw(), &mut flag, null_mut())) != MPI_SUCCESS || flag != 0 }
    }

    /// What the checker keeps on this communicator.
    pub fn kept(self) -> Option<Attribute> {
        let mut value: *mut Attribute = null_mut();
        // SAFETY: a value under this key is a box from `keep`, which lives as long as the communicator.
        unsafe {
            let is_set = answer(|flag| pmpi!(PMPI_Comm_get_attr(self.raw(), *KEY, (&raw mut value).cast(), flag))) != 0;
            is_set.then(|| (*value).clone())
        }
    }

    /// The value is dropped when the communicator is freed. That of `MPI_COMM_SELF` is the first step of
    /// `MPI_Finalize`.
    pub fn keep(self, value: Attribute) {
        // SAFETY: the key's delete callback frees the box.
        unsafe { pmpi!(PMPI_Comm_set_attr(self.raw(), *KEY, Box::into_raw(Box::new(value)).cast())) };
    }

    /// Has `MPI_Finalize` call `action`, after the callbacks that the program sets on `MPI_COMM_SELF` later.
    pub fn at_finalize(action: fn()) {
        struct OnDrop(fn());
        impl Drop for OnDrop {
            fn drop(&mut self) {
                self.0();
            }
        }
        let value: Box<Attribute> = Box::new(Arc::new(OnDrop(action)));
        // SAFETY: as in `keep`.
        unsafe { pmpi!(PMPI_Comm_set_attr(Self::alone().raw(), new_key(), Box::into_raw(value).cast())) };
    }
}

static KEY: LazyLock<c_int> = LazyLock::new(new_key);

fn new_key() -> c_int {
    type Address = *mut c_void;
    unsafe extern "C" fn copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: Address,
        _: Address,
        _: Address,
        is_copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a place for the answer.
        unsafe { is_copied.write(0) };
        MPI_SUCCESS
    }
    unsafe extern "C" fn delete(_: ffi::MPI_Comm, _: c_int, value: Address, _: Address) -> c_int {
        // SAFETY: every value under such a key is a box, and MPI deletes it once.
        drop(unsafe { Box::from_raw(value.cast::<Attribute>()) });
        MPI_SUCCESS
    }
    // SAFETY: the callbacks have the signatures that MPI prescribes.
    answer(|key| unsafe { pmpi!(PMPI_Comm_create_keyval(Some(copy), Some(delete), key, null_mut())) })
}

impl Request {
    fn null() -> Self {
        predefined!(Request, c"ompi_request_null")
    }

    pub fn is_cancelled(self) -> bool {
        let mut status = Status::default();
        // SAFETY: see the module.
        let is_over = answer(|flag| unsafe { pmpi!(PMPI_Request_get_status(self.raw(), flag, &mut status)) }) != 0;
        is_over && status._cancelled != 0
    }

    /// Open MPI returns one and the same handle for all that is complete at once. This makes one that can be told
    /// apart.
    pub fn make_distinct(&mut self) {
        extern "C" fn query(_: *mut c_void, _: *mut Status) -> c_int {
            MPI_SUCCESS
        }
        if *self == predefined!(Request, c"ompi_request_empty") {
            // SAFETY: Open MPI needs no other callback.
            unsafe {
                pmpi!(PMPI_Grequest_start(Some(query), None, None, null_mut(), (&raw mut *self).cast()));
                pmpi!(PMPI_Grequest_complete(self.raw()));
            }
        }
    }
}

impl Win {
    /// A window of so many words on each rank, and the address of this rank's.
    pub fn allocate(comm: Comm, words: usize) -> (Self, *mut u64) {
        let mut base: *mut u64 = null_mut();
        let (bytes, info) = ((words * 8) as ffi::MPI_Aint, symbol(c"ompi_mpi_info_null").cast());
        // SAFETY: see the module.
        let win = answer(|win: *mut usize| unsafe {
            pmpi!(PMPI_Win_allocate(bytes, 8, info, comm.raw(), (&raw mut base).cast(), win.cast()))
        });
        (Self(win), base)
    }

    /// The numbers of a group's members in this window.
    pub fn targets_of(self, members: Group) -> Vec<u32> {
        // SAFETY: see the module.
        unsafe {
            let mut own = Group(answer(|group: *mut usize| pmpi!(PMPI_Win_get_group(self.raw(), group.cast()))));
            let targets = members.ranks_in(own);
            pmpi!(PMPI_Group_free((&raw mut own).cast()));
            targets.unwrap_or_default()
        }
    }

    /// Where a target's part of a shared window lies in this process.
    pub fn shared_part(self, target: u32) -> std::ops::Range<u64> {
        let (mut size, mut unit, mut base) = (0, 0, 0u64);
        // SAFETY: see the module.
        unsafe {
            pmpi!(PMPI_Win_shared_query(self.raw(), target as c_int, &mut size, &mut unit, (&raw mut base).cast()))
        };
        base..base + size as u64
    }

    /// Whether the window's info has this key with the value `true`.
    pub fn has_hint(self, key: &CStr) -> bool {
        let mut value = [0u8; 8];
        // SAFETY: the value has room for the length given, and a zero.
        unsafe {
            let mut info: ffi::MPI_Info = answer(|info| pmpi!(PMPI_Win_get_info(self.raw(), info)));
            answer(|flag| pmpi!(PMPI_Info_get(info, key.as_ptr(), 7, value.as_mut_ptr().cast::<c_char>(), flag)));
            pmpi!(PMPI_Info_free(&mut info));
        }
        value.starts_with(b"true\0")
    }

    /// Completes the operations on one target, or on all.
    pub fn flush(self, target: Option<u32>) -> c_int {
        // SAFETY: see the module.
        unsafe {
            match target {
                Some(target) => pmpi!(PMPI_Win_flush(target as c_int, self.raw())),
                None => pmpi!(PMPI_Win_flush_all(self.raw())),
            }
        }
    }
}
