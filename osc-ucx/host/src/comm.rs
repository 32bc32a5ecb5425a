//! The user's communicator during window creation: its collectives, and a cache that lives as long as it does.
//!
//! Creation is itself collective on the communicator, so these calls need no duplicate. They run progress
//! callbacks: hold no lock across them.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use ffi_headers::mpi::{self, MPI_Comm, MPI_Datatype};
use parking_lot::Mutex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::guard;
use crate::library::pmpi;

/// Why a collective failed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommError {
    /// MPI returned an error.
    #[error("{call} failed with MPI error {code}")]
    Failed {
        /// The MPI function.
        call: &'static str,
        /// Its error code.
        code: c_int,
    },
    /// This many bytes do not fit in an `int` count.
    #[error("{0} bytes are more than one collective can carry")]
    TooLarge(usize),
}

type Cache = Mutex<Vec<Arc<dyn Any + Send + Sync>>>;

/// The attribute key of the caches. Keys die with the last session.
static CACHE_KEY: Mutex<Option<c_int>> = Mutex::new(None);

/// The communicator over which a window is being made.
#[derive(Clone, Copy, Debug)]
pub struct Comm<'a> {
    handle: MPI_Comm,
    rank: usize,
    size: usize,
    life: PhantomData<&'a ()>,
}

impl Comm<'_> {
    /// Wraps a handle.
    ///
    /// # Safety
    /// `handle` is an intracommunicator that is not freed during the result's lifetime.
    pub unsafe fn from_raw(handle: MPI_Comm) -> Self {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the communicator is live.
        unsafe {
            pmpi!(PMPI_Comm_rank(handle, &mut rank));
            pmpi!(PMPI_Comm_size(handle, &mut size));
        }
        Self { handle, rank: rank as usize, size: size as usize, life: PhantomData }
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the launcher has put the ranks on more than one host. It is local, and the same on all ranks.
    pub fn spans_hosts(&self) -> bool {
        let mut group = ptr::null_mut();
        // SAFETY: the communicator is live, and the group that it gives is ours to free.
        unsafe {
            pmpi!(PMPI_Comm_group(self.handle, &mut group));
            let spans_hosts = ffi_headers::mca::ompi_group_have_remote_peers(group.cast());
            pmpi!(PMPI_Group_free(&mut group));
            spans_hosts
        }
    }

    /// The rank in `MPI_COMM_WORLD` of each member, or `None` for one of another job. Nothing in a program that has
    /// only sessions.
    pub(crate) fn ranks_in_job(&self) -> Option<Vec<Option<u32>>> {
        let members: Vec<_> = (0..self.size as c_int).collect();
        let mut ranks = members.clone();
        let (mut has_started, mut has_ended, mut own, mut world) = (0, 0, ptr::null_mut(), ptr::null_mut());
        // SAFETY: both communicators are live, the groups that they give are ours to free, and the arrays are equally long.
        unsafe {
            pmpi!(PMPI_Initialized(&mut has_started));
            pmpi!(PMPI_Finalized(&mut has_ended));
            if has_started == 0 || has_ended != 0 {
                return None;
            }
            pmpi!(PMPI_Comm_group(self.handle, &mut own));
            pmpi!(PMPI_Comm_group((&raw mut mpi::ompi_mpi_comm_world).cast(), &mut world));
            // The host takes quadratic time for it.
            if own != world {
                pmpi!(PMPI_Group_translate_ranks(
                    own,
                    ranks.len() as c_int,
                    members.as_ptr(),
                    world,
                    ranks.as_mut_ptr()
                ));
            }
            pmpi!(PMPI_Group_free(&mut own));
            pmpi!(PMPI_Group_free(&mut world));
        }
        Some(ranks.into_iter().map(|rank| rank.try_into().ok()).collect())
    }

    /// Whether the communicator has the default error handler.
    pub fn errors_are_fatal(&self) -> bool {
        let mut handler = ptr::null_mut();
        // SAFETY: the communicator is live, and the handle that it gives is ours to free.
        unsafe {
            pmpi!(PMPI_Comm_get_errhandler(self.handle, &mut handler));
            let is_fatal = handler == (&raw mut mpi::ompi_mpi_errors_are_fatal).cast();
            pmpi!(PMPI_Errhandler_free(&mut handler));
            is_fatal
        }
    }

    /// Every rank's record, by rank.
    pub fn allgather<T: FromBytes + IntoBytes + Immutable + Copy>(&self, mine: &T) -> Result<Vec<T>, CommError> {
        let mut all = vec![*mine; self.size];
        let (from, to, length) = (mine.as_bytes().as_ptr(), all.as_mut_ptr(), count(size_of::<T>())?);
        // SAFETY: `all` has room for one record from each rank, and any bytes make a valid `T`.
        let code =
            unsafe { pmpi!(PMPI_Allgather(from.cast(), length, byte(), to.cast(), length, byte(), self.handle)) };
        check("MPI_Allgather", code).map(|()| all)
    }

    /// Every rank's bytes, joined in rank order. All ranks pass the same `lengths`, one for each rank.
    pub fn allgatherv(&self, mine: &[u8], lengths: &[usize]) -> Result<Vec<u8>, CommError> {
        assert!(lengths.len() == self.size && lengths[self.rank] == mine.len(), "one true length for each rank");
        let total = count(lengths.iter().copied().fold(0, usize::saturating_add))?;
        let counts: Vec<c_int> = lengths.iter().map(|&length| length as c_int).collect();
        let starts: Vec<c_int> =
            counts.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
        let mut all = vec![0u8; total as usize];
        let (from, to) = (mine.as_ptr().cast(), all.as_mut_ptr().cast());
        // An empty buffer's dangling address is 1, which is MPI_IN_PLACE.
        let (from, to) =
            (if mine.is_empty() { ptr::null() } else { from }, if total == 0 { ptr::null_mut() } else { to });
        // SAFETY: the counts and starts lie within `all`.
        let code = unsafe {
            pmpi!(PMPI_Allgatherv(
                from,
                counts[self.rank],
                byte(),
                to,
                counts.as_ptr(),
                starts.as_ptr(),
                byte(),
                self.handle,
            ))
        };
        check("MPI_Allgatherv", code).map(|()| all)
    }

    /// Overwrites `value` with the root's, which has the same size.
    pub fn bcast<T: FromBytes + IntoBytes + ?Sized>(&self, value: &mut T, root: usize) -> Result<(), CommError> {
        let bytes = value.as_mut_bytes();
        if bytes.is_empty() {
            return Ok(());
        }
        let length = count(bytes.len())?;
        // SAFETY: the buffer holds `length` bytes.
        let code = unsafe { pmpi!(PMPI_Bcast(bytes.as_mut_ptr().cast(), length, byte(), root as c_int, self.handle)) };
        check("MPI_Bcast", code)
    }

    /// Whether every rank passed true. No rank returns before all have called.
    pub fn all(&self, mine: bool) -> Result<bool, CommError> {
        let (mine, mut all) = (u8::from(mine), 0u8);
        let and = (&raw mut mpi::ompi_mpi_op_band).cast();
        // SAFETY: each buffer is one byte.
        let code = unsafe {
            pmpi!(PMPI_Allreduce((&raw const mine).cast(), (&raw mut all).cast(), 1, byte(), and, self.handle))
        };
        check("MPI_Allreduce", code).map(|()| all != 0)
    }

    /// The `T` that an earlier creation cached on this communicator. A duplicate starts with none.
    pub fn cached<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.attribute()?.lock().iter().find_map(|entry| entry.clone().downcast().ok())
    }

    /// Keeps `value`, in place of any earlier `T`, until the communicator is freed.
    ///
    /// That can be after the component's finalize, or never: its drop must call neither MPI nor UCX.
    pub fn cache<T: Any + Send + Sync>(&self, value: Arc<T>) {
        if let Some(cache) = self.attribute() {
            let mut entries = cache.lock();
            entries.retain(|entry| !entry.is::<T>());
            entries.push(value);
        } else {
            let cache = Box::into_raw(Box::new(Cache::new(vec![value])));
            // SAFETY: the attribute owns the box, and `drop_cache` frees it.
            unsafe { pmpi!(PMPI_Comm_set_attr(self.handle, cache_key(), cache.cast())) };
        }
    }

    fn attribute(&self) -> Option<&Cache> {
        let (mut cache, mut found) = (ptr::null::<Cache>(), 0);
        // SAFETY: only `cache` sets this key, to a box that lives as long as the communicator.
        unsafe {
            pmpi!(PMPI_Comm_get_attr(self.handle, cache_key(), (&raw mut cache).cast(), &mut found));
            (found != 0).then(|| &*cache)
        }
    }
}

fn cache_key() -> c_int {
    *CACHE_KEY.lock().get_or_insert_with(|| {
        let mut key = 0;
        let copy_nothing = mpi::OMPI_C_MPI_COMM_NULL_COPY_FN;
        // SAFETY: both callbacks have the signatures that MPI gives them.
        unsafe { pmpi!(PMPI_Comm_create_keyval(Some(copy_nothing), Some(drop_cache), &mut key, ptr::null_mut())) };
        key
    })
}

pub(crate) fn forget_cache_key() {
    *CACHE_KEY.lock() = None;
}

unsafe extern "C" fn drop_cache(_: MPI_Comm, _: c_int, cache: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: the attribute is the box from `Comm::cache`, and is deleted once.
    guard(|| drop(unsafe { Box::from_raw(cache.cast::<Cache>()) }));
    0
}

fn byte() -> MPI_Datatype {
    (&raw mut mpi::ompi_mpi_byte).cast()
}

fn count(bytes: usize) -> Result<c_int, CommError> {
    c_int::try_from(bytes).map_err(|_| CommError::TooLarge(bytes))
}

fn check(call: &'static str, code: c_int) -> Result<(), CommError> {
    if code == 0 { Ok(()) } else { Err(CommError::Failed { call, code }) }
}
