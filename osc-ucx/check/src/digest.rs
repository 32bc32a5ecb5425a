//! A hash of a buffer's contents, which shows without a rebuild that the program has changed it.

use std::sync::LazyLock;

use libc::iovec;
use osc_race::Blocks;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

static PROCESS: LazyLock<libc::pid_t> = LazyLock::new(|| std::process::id() as _);
const PIECE: u64 = 64 << 10;

/// `None` if the memory cannot be read. The kernel reads it, since it may be a GPU's, or unmapped by now.
pub fn digest(blocks: &Blocks) -> Option<u64> {
    let pieces = blocks.iter().flat_map(|block| {
        let piece = |start: u64| iovec { iov_base: start as _, iov_len: PIECE.min(block.end - start) as usize };
        block.clone().step_by(PIECE as usize).map(piece)
    });
    let mut pieces = pieces.peekable();
    let (mut hash, mut copy) = (0, Vec::<u8>::new());
    while pieces.peek().is_some() {
        let (mut sources, mut bytes) = (SmallVec::<[iovec; 4]>::new(), 0);
        while let Some(piece) = pieces.next_if(|_| bytes < PIECE as usize && sources.len() < libc::UIO_MAXIOV as usize)
        {
            bytes += piece.iov_len;
            sources.push(piece);
        }
        copy.clear();
        copy.reserve(bytes);
        let into = iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: bytes };
        // SAFETY: the kernel checks the sources, and writes at most `bytes` into the copy, which has room for them.
        unsafe {
            if libc::process_vm_readv(*PROCESS, &into, 1, sources.as_ptr(), sources.len() as _, 0) != bytes as isize {
                return None;
            }
            copy.set_len(bytes);
        }
        hash = xxh3_64_with_seed(&copy, hash);
    }
    Some(hash)
}
