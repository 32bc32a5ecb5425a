//! Four threads count in another pool's memory, then tell it so with a message.
#![allow(unsafe_code)]

use common_ucx::{Address, AtomicOp, Config, MapOptions, Pool, RemoteMemory, Result};
use std::sync::{Arc, OnceLock};
use std::thread::{self, yield_now};

const DONE: u16 = 0;

fn main() -> Result<()> {
    let server = Pool::new(Config::tuned())?;
    let report = Arc::new(OnceLock::new());
    let received = report.clone();
    server.set_handler(DONE, move |_header, data| _ = received.set(String::from_utf8_lossy(data).into_owned()))?;
    let counter = server.allocate(8, MapOptions::default())?;
    // SAFETY: 8 fresh bytes, which no peer knows of yet.
    unsafe { counter.as_ptr().write_bytes(0, 8) };

    // The address and the key are plain bytes. Between processes they travel by any means at hand.
    let (address, key) = (server.address()?, counter.packed_key());
    thread::scope(|scope| {
        let client = scope.spawn(|| client(address, key));
        while !client.is_finished() {
            server.progress();
        }
        client.join().expect("the client does not panic")
    })?;
    while report.get().is_none() {
        server.progress();
    }
    println!("{}", report.wait());
    Ok(())
}

fn client(address: &[u8], key: &[u8]) -> Result<()> {
    let pool = Pool::new(Config::tuned())?;
    let peer = pool.peer(1, Address::Known(address), false);
    let counter = RemoteMemory::new(peer.clone(), key)?;
    let count = || (0..1000).try_for_each(|_| counter.post(AtomicOp::Add, 1u64, counter.address(), &mut yield_now));
    thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(count)).into_iter().try_for_each(|thread| thread.join().expect("no panic"))
    })?;

    // The threads have gone, but one flush covers what they left pending.
    peer.flush().wait(&mut yield_now)?;
    let total = counter.fetch(AtomicOp::Add, 0u64, counter.address(), &mut yield_now)?;
    assert_eq!(total, 4000);
    peer.send(DONE, &[], format!("counted to {total} over {}", peer.capabilities()?.transports).as_bytes())
}
