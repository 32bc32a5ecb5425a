//! Any messages to `Inbox::receive`, on a fixed and on a dynamic window.
//!
//! Codes are folded to just past their valid range, so that most inputs get as far as the range check.
#![no_main]

use osc_fuzz::Guarded;
use osc_fuzz::pair::{Setup, WINDOW_BYTES};
use osc_proto::format::{Header, Records, kind};
use zerocopy::IntoBytes;

/// A record's codes; its length, else that of its bytes; an offset near the window or anywhere; the bytes that follow.
type Record<'a> = ([u8; 4], Option<u16>, Result<i16, u64>, &'a [u8]);
/// The small fields of a header, its result bytes, where the records are split in two, and the records.
type Message<'a> = ([u8; 4], Result<u16, u32>, u8, Vec<Record<'a>>);

fn encode(base: u64, &([verb, op, element, marks], length, offset, rest): &Record) -> Vec<u8> {
    let near = |offset: i16| base.wrapping_add_signed(i64::from(offset) % (WINDOW_BYTES as i64 + 64));
    let (length, offset) = (length.map_or(rest.len() as u32, u32::from), offset.map_or_else(|far| far, near));
    [&[verb % 6, op % 15, element % 40, marks % 17][..], &length.to_ne_bytes(), &offset.to_ne_bytes(), rest].concat()
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Message<'_>>)| {
    let (is_dynamic, messages) = input;
    let pair = Guarded::new(Setup { is_dynamic, ..Setup::default() });
    let base = if is_dynamic { pair.ends[1].base() } else { 0 };
    for ([kind, flags, source, sequence], result_bytes, split, records) in messages {
        let body: Vec<u8> = records.iter().flat_map(|record| encode(base, record)).collect();
        let header = Header {
            kind: (u16::from(kind) + 1) % 6,
            flags: flags.into(),
            source: u32::from(source) % 3,
            sequence: if sequence < 192 { sequence % 2 } else { sequence - 192 }.into(),
            result_bytes: result_bytes.map_or_else(|any| any, |small| u32::from(small) % 1024),
            ..Header::default()
        };
        let inner = Header { kind: kind::BATCH, ..header };
        let body = if header.kind == kind::BUNDLE { [inner.as_bytes(), &body].concat() } else { body };
        let (first, second) = body.split_at(body.len().min(split.into()));
        pair.ends[1].inbox().receive(header, Records(first, second));
        pair.ends[1].progress();
    }
});
