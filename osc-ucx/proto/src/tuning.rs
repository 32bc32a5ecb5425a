//! Every size and time that trades speed against memory or fairness. Those that define a format live with the format.

/// The fields are MCA parameters, since a cluster may need other values. The constants are fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The bytes that one message stream may have sent and not seen acknowledged, results included.
    pub stream_credit_bytes: usize,
    /// Past this many such bytes in the whole process, each stream sends one message at a time.
    pub process_credit_bytes: usize,
    /// Blocks that are shorter than this, on average, cost more as one native operation each than packed.
    pub native_block_bytes: usize,
    /// How long an origin leaves a batch in a ring to the target, before it applies the batch itself.
    pub ring_patience_ns: u64,
    /// How many round trips an origin waits for the answer to an offer, before it takes it back. Zero sends none.
    pub offer_patience_trips: u64,
    /// A wait that lasts this long gives up the CPU now and then, even on a host with cores to spare.
    pub spin_ns: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            stream_credit_bytes: 4 << 20,
            process_credit_bytes: 32 << 20,
            native_block_bytes: 2048,
            ring_patience_ns: 4_000,
            offer_patience_trips: 4,
            spin_ns: 100_000,
        }
    }
}

/// Copies and reductions.
impl Tuning {
    /// Scattered origin data passes through a buffer of this size, which stays in the first-level cache.
    pub const PACKED_BYTES: usize = 16 << 10;
    /// The accumulate lock is released this often, and foreign memory is copied in pieces of this size.
    pub const STEP_BYTES: usize = 256 << 10;
    /// From this size on, a neighbour that waits inside MPI copies a share of a put or a get.
    pub const SHARED_COPY_BYTES: usize = 256 << 10;
    /// The largest `mpi_accumulate_granularity` that is followed. Scattered data needs a buffer of that size.
    pub const LARGEST_GRANULARITY: usize = 64 << 20;
    /// Data of a device passes through host memory in pieces of this size.
    pub const STAGE_BYTES: usize = 4 << 20;
    /// Each buffer of a batch starts at a multiple of this in that piece.
    pub const STAGE_ALIGNMENT: usize = 8;
    /// Once so much is queued for a GPU to copy, it starts, so that the program can compute meanwhile.
    pub const DEVICE_START_BYTES: usize = 1 << 20;
    /// It also starts when nothing more has been queued for this long.
    pub const DEVICE_START_NS: u64 = 200_000;
    /// After this long, queued work is completed even if the program never flushes it.
    pub const DEVICE_FINISH_NS: u64 = 100_000_000;
    /// A rank that waits for its streams asks the GPU this often whether it has failed.
    pub const FAULT_LOOK_NS: u64 = 100_000_000;
    /// So many stagings may be in use at once: two pieces of an operation each way, and one for other ranks' operations.
    pub const STAGINGS_AT_ONCE: usize = 5;
    /// A stream call waits while the helper thread has so many jobs left. A GPU's own full queue could block that thread.
    pub const MOST_HOST_JOBS: usize = 64;
    /// A rank inside MPI looks this often whether it should close a neighbour's device memory.
    pub const WITHDRAWAL_LOOK_NS: u64 = 20_000;
    /// A device's memory takes at least so much of the address space at a time.
    pub const DEVICE_PAGE_BYTES: u64 = 2 << 20;
    /// A device is given so many blocks at once.
    pub const DEVICE_BLOCKS: usize = 1 << 16;
    /// Every route is done with a source of this size when its call returns, so it can lie on the stack.
    pub const STACK_SOURCE_BYTES: usize = 32;
    /// How much of a layout is looked at to judge the length of its blocks.
    pub const SAMPLE_BYTES: usize = 64 << 10;
}

/// Locks.
impl Tuning {
    /// How long a writer races for a window lock before it queues. A strict queue is slow when its head is not running.
    pub const WRITER_PATIENCE_NS: u64 = 200_000;
    /// The shortest time for which a new reader holds back for a queued writer.
    pub const SHORTEST_HOLD_BACK_NS: u64 = 250_000;
    /// How often that time may double.
    pub const HOLD_BACK_DOUBLINGS: u32 = 12;
    /// A writer stays inside the writers' gate for up to this many such times while it waits for its lock.
    pub const HOLD_BACKS_PER_STAY: u64 = 4;
    /// A waiting writer looks for its lock's guard at most this often.
    pub const GUARD_LOOK_NS: u64 = 50_000;
    /// A rank that waits at a gate pauses for one part in this many of its wait so far.
    pub const LOOKS_PER_GATE_WAIT: u64 = 8;
    /// The longest such pause.
    pub const LONGEST_GATE_PAUSE_NS: u64 = 1_000_000;
    /// A rank first seeks a lease after this many shared locks, or after as many as the window has ranks.
    pub const LOCKS_BEFORE_LEASE: u64 = 16;
    /// A lease that has lasted this long for each rank of the window was worth its eviction.
    pub const LONG_LEASE_NS_PER_RANK: u64 = 10_000_000;
    /// How often a target tries the accumulate lock before it parks a batch: about as long as a small operation takes.
    pub const ACCUMULATE_LOCK_TRIES: u32 = 32;
    /// A smaller part has no stripe locks, which would take nearly as much memory as it has.
    pub const SMALLEST_STRIPED_BYTES: u64 = 4096;
    /// After a hold of a whole part, its stripes stay shut for about this many accumulates. Shutting them reads them all.
    pub const HOLDS_UNTIL_STRIPES_OPEN: u64 = 16;
    /// The same after a failed attempt on the whole, unless that succeeds sooner. These outlast a helper thread's nap.
    pub const HOLDS_WHILE_WHOLE_IS_AWAITED: u64 = 1 << 20;
}

/// The mixed domain.
impl Tuning {
    /// In a part of at most this size, which mostly holds counters and locks, integers go by atomics.
    pub const SMALL_PART_BYTES: u64 = 512;
    /// The most data in one record of an offer.
    pub const OFFERED_PIECE_BYTES: usize = 32 << 10;
    /// The most that the records and results of an offer take.
    pub const OFFER_BYTES: usize = 40 << 10;
    /// Added to the patience for each byte of an offer, for its transfer and its reduction.
    pub const OFFER_PATIENCE_PER_BYTE_NS: u64 = 1;
    /// The same for each block that it writes, which natively is an operation of its own.
    pub const OFFER_PATIENCE_PER_BLOCK_NS: u64 = 500;
    /// An offer of more blocks is worth a wait even for a target that looks in seldom.
    pub const FEW_BLOCKS: usize = 64;
    /// After so many take-backs in a row, a target gets only empty offers, until it answers one in time.
    pub const MOST_TAKE_BACKS: u32 = 2;
    /// Puts up to this size travel with their notification in an offer. Copying more takes longer than a round trip.
    pub const NOTIFIED_OFFER_BYTES: usize = 8 << 10;
    /// Puts up to this size travel with the signal that ends their epoch.
    pub const RIDING_BYTES: usize = 2048;
    /// The most data that an origin gets, changes and puts back in one step.
    pub const IMAGE_BYTES: usize = 1 << 20;
    /// The most that one such step reads of the gaps between its blocks.
    pub const GAP_BYTES: usize = 1 << 20;
    /// An origin leaves a waiting CPU the accumulate lock for one round trip, doubled up to so often.
    pub const CPU_BACKOFF_DOUBLINGS: u32 = 8;
}

/// Queues of rings and streams.
impl Tuning {
    /// Past this many queued bytes for one target, the caller waits.
    pub const BACKLOG_BYTES: usize = 256 << 10;
    /// What a queued operation counts for besides its bytes, so that their number is bounded too.
    pub const QUEUED_COST_BYTES: usize = 128;
    /// What each buffer of an idle stream may keep.
    pub const IDLE_BUFFER_BYTES: usize = 4096;
    /// A get with a request leaves at once, unless so many results are awaited already.
    pub const REQUESTS_BEFORE_BATCHING: usize = 4;
    /// The longest description of a layout in one record.
    pub const DESCRIPTION_BYTES: usize = 4096;
    /// An idle task stays listed for this many passes over the worklist, so that a steady flow never takes its lock.
    pub const IDLE_PASSES: u32 = 256;
}

/// Message streams.
impl Tuning {
    /// Sources up to this size are copied into a batch.
    pub const STREAM_INLINE_BYTES: usize = 16 << 10;
    /// A batch is closed at this size, although the pieces of a large operation may be longer.
    pub const STREAM_BATCH_BYTES: usize = 64 << 10;
    /// The longest message on TCP. The kernel sends frames of just under 64 KiB, and a nearly empty one costs almost as
    /// much as a full one, so this fills five of them.
    pub const TCP_SEGMENT_BYTES: usize = 318 << 10;
    /// Messages may be this long, whatever the transport prefers.
    pub const SMALLEST_MESSAGE_BYTES: usize = 8 << 10;
    /// The credit that a message takes besides its bytes.
    pub const MESSAGE_COST_BYTES: usize = 1024;
    /// An idle stream keeps room to note this many messages.
    pub const IDLE_MESSAGES: usize = 128;
}

/// Rings.
impl Tuning {
    /// Sources up to this size are copied into a batch. From this size, an operation is worth a system call of its own.
    pub const RING_INLINE_BYTES: usize = 1024;
    /// While the ring has room for that, an operation goes in pieces of this size. The target then copies
    /// one while the origin writes the next.
    pub const OVERLAPPED_PIECE_BYTES: usize = 8 << 10;
    /// Queued sources up to this size share a slot. Copying one again costs less than a slot of its own.
    pub const RING_JOINED_BYTES: usize = 4096;
    /// What the rings to one process may take together, as far as batches of the smallest size allow.
    pub const RING_MEMORY_BYTES: usize = 8 << 20;
    /// A target stops looking at a ring after between one and two times this many looks that have found nothing.
    pub const IDLE_RING_LOOKS: u64 = 4096;
    /// A rank that sees a shared copy twice within this time is waiting, and not just testing between computations.
    pub const WAITING_GAP_NS: u64 = 2_000;
    /// About what one system call of cross-memory attach costs.
    pub const CROSS_MEMORY_CALL_NS: u64 = 700;
    /// About what each block adds to it.
    pub const CROSS_MEMORY_BLOCK_NS: u64 = 300;
    /// About how fast it copies.
    pub const CROSS_MEMORY_BYTES_PER_NS: u64 = 16;
    /// It reads gaps up to this size along with their blocks. They are less than a page, so they touch no other pages.
    pub const LARGEST_READ_GAP_BYTES: u64 = 1024;
    /// About what it costs to have a sleeping thread apply a batch.
    pub const WAKE_NS: u64 = 15_000;
    /// An origin that spins on a ring reads the clock this often.
    pub const POLLS_PER_CLOCK_READING: u32 = 16;
    /// Smaller sources are not worth writing past the cache.
    pub const UNCACHED_STORE_BYTES: usize = 4096;
    /// Writing through the cache and writing past it are each timed once in this many copies.
    pub const COPIES_PER_TIMING: u32 = 64;
    /// The ring is timed against cross-memory attach after this many operations and pages. The interval doubles from
    /// the first number to the second, at which the timings cost about a hundredth of the work.
    pub const WORK_PER_TIMING: [usize; 2] = [1 << 10, 1 << 14];
    /// The most that such a timing reads.
    pub const LARGEST_TIMED_BYTES: usize = 64 << 10;
}

/// Waits and polls.
impl Tuning {
    /// The turns of a wait between looks at the worklist and the clock.
    pub const TURNS_PER_LOOK: u64 = 16;
    /// A target that takes this long to answer is counted as busy with something else.
    pub const LATE_NS: u64 = 1_000_000;
    /// Calls with nothing to wait for poll this often. They are counted, since reading the clock would double their
    /// cost, and each poll sets the count by the pace of the last ones.
    pub const POLL_INTERVAL_NS: u64 = 200_000;
    /// The most that this count can be, while other ranks may be waiting for this one.
    pub const CALLS_PER_POLL_WHEN_NEEDED: u32 = 31;
    /// The same while only Open MPI itself could be.
    pub const CALLS_PER_POLL: u32 = 1023;
    /// How long the first operation on a target waits for its post, before it is put off.
    pub const POST_PATIENCE_NS: u64 = 20_000;
    /// Before that, it looks for the post so often in a row, which takes a fraction of a microsecond.
    pub const QUICK_LOOKS_FOR_POST: u32 = 256;
    /// The most that such operations may take for one target, with the copies of their sources.
    pub const EARLY_BYTES: usize = 32 << 20;
    /// While a request is pending, each turn of Open MPI's progress polls UCX up to this many more times.
    pub const POLLS_FOR_A_REQUEST: u32 = 16;
    /// Open MPI's progress can take system calls, so a loop of such calls runs it only this often.
    pub const HOST_PROGRESS_PAUSE_NS: u64 = 15_000;
    /// A broken connection ends the job only after this long: a peer that has freed its windows may leave first.
    pub const FAILURE_GRACE_NS: u64 = 2_000_000_000;
    /// The longest that a stalled rank waits for the answer to a question.
    pub const ANSWER_PATIENCE_NS: u64 = 2_000_000_000;
    /// How often it looks for answers.
    pub const INQUIRY_STEP_NS: u64 = 1_000_000;
    /// It asks again once its wait has grown by this fraction.
    pub const REVIEWS_PER_WAIT: u64 = 8;
}

/// The helper threads.
impl Tuning {
    /// The progress thread's sleep between two looks, while anything goes on. It bounds how long work is left.
    pub const LONGEST_NAP_NS: u64 = 1_000_000;
    /// Its first such sleep, and either thread's while a batch waits for a lock, whose release raises no event.
    pub const SHORTEST_NAP_NS: u64 = 50_000;
    /// After so long without work, the progress thread sleeps until it is woken.
    pub const QUIET_NS: u64 = 16_000_000;
    /// A rank that polls at least this often, on average, is inside MPI.
    pub const POLL_GAP_NS: u64 = 50_000;
    /// Fewer polls than this are a rank that has only looked in.
    pub const FEWEST_POLLS: u64 = 3;
    /// After a job, the stream thread looks for the next without a nap for this long.
    pub const STREAM_SPIN_NS: u64 = 200_000;
    /// The time slice that they ask for. A shorter one than the program's lets them run as soon as they wake.
    pub const TIME_SLICE_NS: u64 = 100_000;
}

/// A process's file of shared memory.
impl Tuning {
    /// It grows and shrinks in these steps.
    pub const FILE_STEP_BYTES: u64 = 1 << 20;
    /// Memory up to this size may reuse the pages of a freed window. Larger memory gets its pages on first touch.
    pub const SMALL_WINDOW_BYTES: usize = 64 << 10;
    /// Unused mappings up to this size are kept for the next window.
    pub const LARGEST_KEPT_MAPPING_BYTES: usize = 4 << 20;
    /// The freed ranges that keep their pages, together.
    pub const KEPT_BYTES: u64 = 32 << 20;
    /// Under `ulimit -v`, they take at most one part in this many: the program's own `malloc` cannot reclaim them.
    pub const KEPT_PART_OF_ADDRESS_SPACE: u64 = 128;
    /// How many unused mappings of each file are kept.
    pub const KEPT_MAPPINGS: usize = 4;
    /// Smaller windows get no huge pages.
    pub const HUGE_WINDOW_BYTES: u64 = 8 << 20;
    /// Small blocks of `MPI_Alloc_mem` are cut from slabs of this size.
    pub const SLAB_BYTES: usize = 256 << 10;
}

const _: () = {
    let stack = Tuning::STACK_SOURCE_BYTES;
    assert!(stack <= Tuning::RING_INLINE_BYTES, "a ring's batch copies such a source");
    assert!(stack <= Tuning::STREAM_INLINE_BYTES, "a stream's batch copies such a source");
    assert!(2 * stack <= Tuning::OFFERED_PIECE_BYTES, "one record of an offer copies such a source");
    assert!(Tuning::SMALLEST_MESSAGE_BYTES <= Tuning::STREAM_BATCH_BYTES, "a stream's batch has at least this size");
    assert!(Tuning::OFFERED_PIECE_BYTES + Tuning::DESCRIPTION_BYTES < Tuning::OFFER_BYTES, "an offer holds any record");
    assert!(Tuning::NOTIFIED_OFFER_BYTES <= Tuning::OFFERED_PIECE_BYTES, "a notified put is one record");
    assert!(Tuning::DESCRIPTION_BYTES >= osc_data::MIN_DESCRIPTION, "any layout can be described");
};
