//! An origin that replays a damaged region log, and then puts wherever that allows.
#![no_main]

use osc_fuzz::pair::Setup;
use osc_fuzz::{Guarded, damage};
use osc_proto::Action;
use std::sync::atomic::Ordering::Relaxed;

/// Changes to the log; words of the state region, as an index, a generation and a length; a put's offset and size.
type Round = (Vec<(u16, u8)>, Vec<(u8, u8, u32)>, i16, u8);

libfuzzer_sys::fuzz_target!(|rounds: Vec<Round>| {
    let pair = Guarded::new(Setup { uses_ring: true, is_dynamic: true, ..Setup::default() });
    let ([origin, target], state) = (&*pair.ends, pair.ends[1].state.words());
    origin.memory.words()[osc_fuzz::pair::MARGIN_BYTES / 8].store(u64::MAX, Relaxed);
    for (changes, words, offset, bytes) in rounds {
        damage(&target.log.words(), &changes);
        for (index, generation, length) in words {
            // An odd generation says that the log is being rewritten, and the origin would rightly wait.
            state[usize::from(index) % state.len()].store(u64::from(generation) << 33 | u64::from(length), Relaxed);
        }
        let mut put = origin.operation(Action::Put, 0, bytes.into());
        let displacement = target.base() as i64 + i64::from(offset) / 4;
        drop(pair.windows[0].issue(1, displacement, &mut put).and_then(|()| pair.windows[0].flushes().one(1, true)));
    }
});
