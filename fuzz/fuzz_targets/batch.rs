//! Any messages to `Inbox::receive`, on a fixed and on a dynamic window.
#![no_main]

use osc_fuzz::Guarded;
use osc_fuzz::pair::{MARGIN_BYTES, Setup};
use osc_proto::message::wire::{Header, Records};

/// A record's codes, its length and its offset, and the bytes that follow. An offset is near the window or anywhere.
type Record<'a> = ([u8; 4], u16, Result<i16, u64>, &'a [u8]);
/// The small fields of a header, its result bytes, where the records are split in two, and the records.
type Message<'a> = ([u8; 4], u32, u8, Vec<Record<'a>>);

fn encode(base: u64, (codes, length, offset, rest): &Record) -> Vec<u8> {
    let offset =
        offset.map_or_else(|far| far, |near| base.wrapping_add_signed(i64::from(near) % (2 * MARGIN_BYTES as i64)));
    [codes, &u32::from(*length).to_ne_bytes()[..], &offset.to_ne_bytes(), rest].concat()
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Message<'_>>)| {
    let (is_dynamic, messages) = input;
    let pair = Guarded::new(Setup { is_dynamic, ..Setup::default() });
    let base = if is_dynamic { pair.ends[1].base() } else { 0 };
    for ([kind, flags, source, sequence], result_bytes, split, records) in messages {
        let body: Vec<u8> = records.iter().flat_map(|record| encode(base, record)).collect();
        let (first, second) = body.split_at(body.len().min(split.into()));
        let (kind, flags, source, sequence) = (kind.into(), flags.into(), source.into(), sequence.into());
        let header = Header { kind, flags, source, sequence, result_bytes, ..Header::default() };
        pair.ends[1].inbox().receive(header, Records(first, second));
        pair.ends[1].progress();
    }
});
