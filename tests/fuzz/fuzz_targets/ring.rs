//! A ring whose slots are damaged before the target applies them, and again before the origin collects them.
#![no_main]

use osc_fuzz::pair::Setup;
use osc_fuzz::{Guarded, damage};

libfuzzer_sys::fuzz_target!(|input: (bool, [u8; 4], Vec<[Vec<(u8, u8)>; 2]>, Vec<(u16, u8)>)| {
    let (is_dynamic, sizes, rounds, anywhere) = input;
    let mut pair = Guarded::new(Setup { uses_ring: true, is_dynamic, ..Setup::default() });
    let displacement = if is_dynamic { pair.ends[1].base() as i64 } else { 0 };
    let mut requests = pair.start_gets(sizes, displacement);
    let ring = &pair.ends[1].incoming_ring.words();
    damage(ring, &anywhere);
    // The first bytes hold the consumer word, and the first slot's header and records.
    let damage_start = |changes: &[(u8, u8)]| changes.iter().for_each(|&(at, byte)| damage(ring, &[(at.into(), byte)]));
    for [before_target, before_origin] in rounds {
        damage_start(&before_target);
        pair.ends[1].progress();
        damage_start(&before_origin);
        pair.ends[0].progress();
        requests.retain_mut(|request| !pair.windows[0].flushes().is_complete(request).unwrap());
    }
});
