//! Any replies to `Window::receive_reply`, while gets are under way.
#![no_main]

use osc_fuzz::Guarded;
use osc_fuzz::pair::Setup;
use osc_proto::format::{Header, kind};

/// A reply's source, sequence number and cursor, its result bytes, and its body.
type Reply<'a> = ([u8; 3], u32, &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: ([u8; 4], Vec<Reply<'_>>)| {
    let (sizes, replies) = input;
    let mut pair = Guarded::new(Setup::default());
    let mut requests = pair.start_gets(sizes, 0);
    for (fields, result_bytes, body) in replies {
        let [source, sequence, cursor] = fields.map(u32::from);
        let header = Header { kind: kind::REPLY, source, sequence, cursor, result_bytes, ..Header::default() };
        pair.windows[0].receive_reply(header, body);
        pair.ends[0].progress();
        requests.retain_mut(|request| !pair.windows[0].flushes().is_complete(request).unwrap());
    }
});
