//! A window of the checker's own, for what ranks must tell each other without the other's help.
//!
//! Each rank's part has the [slots](Slot), and the clock of its latest receive. Rank 0's also lists what has been told.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ffi_headers::mpi::{MPI_Aint, MPI_MODE_NOCHECK};
use ompi_host::pmpi;
use osc_race::{Clock, Slot};

use crate::mpi::{Comm, Op, Type, Win};

const CLAIMS: usize = 4096;
/// The slots of a rank take about so many words.
const SLOT_WORDS: usize = 1 << 16;

pub struct Board {
    win: Win,
    rank: u32,
    own: &'static [AtomicU64],
    /// The words of a clock.
    width: usize,
    slots: usize,
}

impl Board {
    /// Collective. The window is freed only by [`close`](Self::close).
    pub fn new(comm: Comm, width: usize) -> Self {
        let slots = (SLOT_WORDS / width).clamp(16, 4096);
        let words = CLAIMS + (1 + slots) * width;
        let (win, base) = Win::allocate(comm, words);
        // SAFETY: the memory has so many words, and no rank uses it before the gather. MPI's accumulates change it word
        // by word.
        let own = unsafe {
            base.write_bytes(0, words);
            pmpi!(PMPI_Win_set_name(win.raw(), c"osc-ucx check".as_ptr()));
            pmpi!(PMPI_Win_lock_all(MPI_MODE_NOCHECK, win.raw()));
            pmpi!(PMPI_Win_sync(win.raw()));
            std::slice::from_raw_parts(base.cast::<AtomicU64>(), words)
        };
        comm.gather([0]);
        Self { win, rank: comm.rank(), own, width, slots }
    }

    /// Collective.
    ///
    /// # Safety
    /// No thread uses the board from now on.
    pub unsafe fn close(&self) {
        let mut win = self.win.raw();
        // SAFETY: as the caller promises.
        unsafe {
            pmpi!(PMPI_Win_unlock_all(win));
            pmpi!(PMPI_Win_free(&mut win));
        }
    }

    fn place(&self, slot: &Slot) -> usize {
        CLAIMS + (1 + slot.index(self.slots)) * self.width
    }

    /// Joins `clock` into the slots. That is done on return.
    pub fn raise(&self, slots: &[Slot], clock: &Clock) {
        assert_eq!(clock.0.len(), self.width);
        let (count, word, win) = (self.width as c_int, Type::word().raw(), self.win.raw());
        for slots in slots.chunk_by(|one, other| one.rank == other.rank) {
            for slot in slots {
                let (rank, place) = (slot.rank as c_int, self.place(slot) as MPI_Aint);
                // SAFETY: the clock has `count` words, and outlives the flush.
                unsafe {
                    pmpi!(PMPI_Accumulate(
                        clock.0.as_ptr().cast(),
                        count,
                        word,
                        rank,
                        place,
                        count,
                        word,
                        Op::max().raw(),
                        win
                    ))
                };
            }
            self.win.flush(Some(slots[0].rank));
        }
    }

    /// What the slots know together. For this rank's own, it makes no MPI call.
    pub fn read(&self, slots: &[Slot]) -> Clock {
        let mut clock = Clock::zero(self.width);
        slots.iter().for_each(|slot| self.join_into(&mut clock, slot.rank, self.place(slot)));
        clock
    }

    fn join_into(&self, clock: &mut Clock, rank: u32, place: usize) {
        if rank == self.rank {
            let words = clock.0.iter_mut().zip(&self.own[place..]);
            return words.for_each(|(known, word)| *known = word.load(Acquire).max(*known));
        }
        let mut found = Clock::zero(self.width);
        let (count, word, win) = (self.width as c_int, Type::word().raw(), self.win.raw());
        let (result, place, op) = (found.0.as_mut_ptr().cast(), place as MPI_Aint, Op::no_op().raw());
        // SAFETY: the result has `count` words, and outlives the flush.
        unsafe {
            pmpi!(PMPI_Get_accumulate(
                std::ptr::null(),
                0,
                word,
                result,
                count,
                word,
                rank as c_int,
                place,
                count,
                word,
                op,
                win
            ))
        };
        self.win.flush(Some(rank));
        clock.join(&found);
    }

    /// A thread with this clock is about to post a receive.
    pub fn note_receive(&self, clock: &Clock) {
        self.own[CLAIMS..].iter().zip(&clock.0).for_each(|(word, &time)| _ = word.fetch_max(time, Release));
    }

    /// What a synchronous send to `rank` has come after.
    pub fn latest_receive(&self, rank: u32) -> Clock {
        let mut clock = Clock::zero(self.width);
        self.join_into(&mut clock, rank, CLAIMS);
        clock
    }

    /// Whether this is the first claim of `key` in the job, or the list is full around it.
    pub fn claim(&self, key: u64) -> bool {
        let (key, empty, mut found) = (key.max(1), 0u64, 0u64);
        for place in (0..64).map(|step| (key.wrapping_add(step) % CLAIMS as u64) as MPI_Aint) {
            let (new, expected, old) = ((&raw const key).cast(), (&raw const empty).cast(), (&raw mut found).cast());
            // SAFETY: the three words outlive the flush.
            unsafe { pmpi!(PMPI_Compare_and_swap(new, expected, old, Type::word().raw(), 0, place, self.win.raw())) };
            self.win.flush(Some(0));
            if found == key || found == empty {
                break;
            }
        }
        found != key
    }
}
