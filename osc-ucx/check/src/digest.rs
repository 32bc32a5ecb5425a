//! A hash of a buffer's contents, which shows without a rebuild that the program has changed it.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::iovec;
use osc_race::Blocks;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const PIECE: usize = 64 << 10;
/// The kernel maps nothing so close below the top of the first stack, nor between a small program and its heap.
const NEAR_STACK: u64 = 64 << 20;
const NEAR_PROGRAM: u64 = 4 << 30;

static PROCESS: LazyLock<libc::pid_t> = LazyLock::new(|| std::process::id() as _);

unsafe extern "C" {
    static __libc_stack_end: u64;
    /// The end of the main heap. `sbrk(0)` would tell too, but under UCX's hooks it can undo another thread's `malloc`.
    static __curbrk: AtomicU64;
}

/// Whether a buffer that MPI has accepted is a static variable, in the main heap, or in a live frame of the first
/// thread. Such memory is the host's, and stays mapped unless it is freed, which the checker sees.
fn stays_readable(span: Range<u64>) -> bool {
    let frame = (&raw const span).addr() as u64;
    // SAFETY: these only read values of the C library.
    let (program, heap_end, stack_end) =
        unsafe { (libc::getauxval(libc::AT_PHDR), __curbrk.load(Relaxed), __libc_stack_end) };
    let lies_in = |start: u64, end: u64, most| start <= span.start && span.end <= end && end.wrapping_sub(start) < most;
    lies_in(frame, stack_end, NEAR_STACK) || lies_in(program, heap_end, NEAR_PROGRAM)
}

/// `None` if the memory cannot be read. Other memory is read by the kernel, since it may be a GPU's, or unmapped by
/// now.
pub fn digest(blocks: &Blocks) -> Option<u64> {
    let is_direct = stays_readable(blocks.span());
    let pieces = blocks.iter().flat_map(|block| {
        let piece = |start: u64| iovec { iov_base: start as _, iov_len: PIECE.min((block.end - start) as usize) };
        block.clone().step_by(PIECE).map(piece)
    });
    let mut pieces = pieces.peekable();
    let (mut hash, mut copy) = (0, SmallVec::<[u8; 512]>::new());
    while pieces.peek().is_some() {
        let (mut sources, mut bytes) = (SmallVec::<[iovec; 4]>::new(), 0);
        while let Some(piece) = pieces.next_if(|_| bytes < PIECE && sources.len() < libc::UIO_MAXIOV as usize) {
            bytes += piece.iov_len;
            sources.push(piece);
        }
        copy.clear();
        copy.reserve(bytes);
        let mut into = iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: bytes };
        // SAFETY: the copy has room for `bytes`, and is filled. The sources stay readable, or the kernel checks them.
        unsafe {
            if is_direct {
                for source in &sources {
                    libc::memmove(into.iov_base, source.iov_base, source.iov_len);
                    into.iov_base = into.iov_base.byte_add(source.iov_len);
                }
            } else if libc::process_vm_readv(*PROCESS, &into, 1, sources.as_ptr(), sources.len() as _, 0) != bytes as _
            {
                return None;
            }
            copy.set_len(bytes);
        }
        hash = xxh3_64_with_seed(&copy, hash);
    }
    Some(hash)
}
