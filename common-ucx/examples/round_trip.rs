//! Times a transfer by messages, with its acknowledgement, between two processes.
//!
//!     round_trip [CHUNK_BYTES]
#![allow(unsafe_code)]

use common_ucx::{Address, Config, Pool};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const HELLO: u16 = 0;
const CHUNK: u16 = 1;
const ACKNOWLEDGE: u16 = 2;
const SIZES: [usize; 5] = [8, 1 << 10, 8 << 10, 60 << 10, 1 << 20];

fn main() -> Outcome {
    let pool = Pool::new(Config::tuned())?;
    match std::env::args().nth(1).as_deref() {
        Some("serve") => serve(&pool),
        Some(chunk) => measure(&pool, chunk.parse()?),
        None => measure(&pool, pool.preferred_message_bytes()),
    }
}

/// Copies each chunk into place, and answers the last of a transfer. An empty chunk ends it.
fn serve(pool: &Arc<Pool>) -> Outcome {
    static STOPS: AtomicU64 = AtomicU64::new(0);
    let (client, window) = (pool.peer(0, Address::Later, false), Mutex::new(vec![0; 1 << 20]));
    let greeted = client.clone();
    pool.set_handler(HELLO, move |_, address| greeted.set_address(Address::Known(address)))?;
    pool.set_handler(CHUNK, move |header, data| {
        let left = usize::from_ne_bytes(header.try_into().expect("a count"));
        window.lock().expect("no panic")[left..][..data.len()].copy_from_slice(data);
        STOPS.fetch_add(data.is_empty().into(), Relaxed);
        if left == 0 && !data.is_empty() {
            client.send(ACKNOWLEDGE, &[], &[]).expect("the client lives");
        }
    })?;
    println!("{}", pool.address()?.iter().map(|byte| format!("{byte} ")).collect::<String>());
    while STOPS.load(Relaxed) == 0 && pool.failure_count() == 0 {
        pool.progress();
    }
    Ok(())
}

fn measure(pool: &Pool, chunk: usize) -> Outcome {
    static ANSWERS: AtomicU64 = AtomicU64::new(0);
    pool.set_handler(ACKNOWLEDGE, |_, _| _ = ANSWERS.fetch_add(1, Relaxed))?;
    let mut server = Command::new(std::env::current_exe()?).arg("serve").stdout(Stdio::piped()).spawn()?;
    let line = BufReader::new(server.stdout.as_mut().ok_or("no pipe")?).lines().next().ok_or("no address")??;
    let address = line.split_whitespace().map(str::parse).collect::<Result<Vec<u8>, _>>()?;
    let peer = pool.peer(1, Address::Known(&address), false);
    peer.send(HELLO, &[], pool.address()?)?;

    for size in SIZES {
        let (data, mut times, start) = (vec![1; size], Vec::new(), Instant::now());
        while start.elapsed() < Duration::from_millis(300) {
            let (began, answers, mut left) = (Instant::now(), ANSWERS.load(Relaxed), size);
            for piece in data.chunks(chunk) {
                left -= piece.len();
                // SAFETY: `data` outlives the acknowledgement.
                unsafe { peer.send_borrowed(CHUNK, &left.to_ne_bytes(), piece.as_ptr(), piece.len()) }?;
            }
            while ANSWERS.load(Relaxed) == answers {
                pool.progress();
                peer.failure().map_or(Ok(()), Err)?;
            }
            times.push(began.elapsed());
        }
        times.sort();
        println!("{size:>8} bytes: median {:.1?}", times[times.len() / 2]);
    }
    peer.send(CHUNK, &0usize.to_ne_bytes(), &[])?;
    pool.shutdown();
    server.wait()?;
    Ok(())
}
