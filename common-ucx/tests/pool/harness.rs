//! Child processes, and pairs of connected pools.

use common_ucx::*;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

pub type Environment<'a> = &'a [(&'a str, &'a str)];

pub const SHM: Environment = &[("UCX_TLS", "sm,self")];
pub const TCP: Environment = &[("UCX_TLS", "tcp,self")];
/// With `COMMON_UCX_TEST_TLS=rc,self` the tests of both transports run on that one instead.
const OVERRIDE: &str = "COMMON_UCX_TEST_TLS";
const ROLE: &str = "COMMON_UCX_TEST_ROLE";
const PATIENCE: Duration = Duration::from_secs(20);

pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

/// Runs the current test again in another process.
pub fn again(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture", "--include-ignored"]).env(ROLE, role);
    command
}

/// Runs `body` once in each environment.
pub fn isolated(environments: &[Environment], body: impl FnOnce()) {
    if role().is_some() {
        thread::spawn(|| {
            thread::sleep(PATIENCE + Duration::from_secs(5));
            std::process::abort()
        });
        return body();
    }
    for environment in environments {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let mut command = again("main");
        command.env("UCX_NET_DEVICES", "lo").env_remove("UCX_TLS").envs(environment.iter().copied());
        let mut child =
            command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        drop(command);
        let mut output = String::new();
        reader.read_to_string(&mut output).unwrap();
        let passed = child.wait().unwrap().success() && output.contains(" 1 passed");
        assert!(passed && !output.contains(" UCX  "), "with {environment:?}:\n{output}");
    }
}

pub fn on_each_transport(body: impl FnOnce()) {
    match env::var(OVERRIDE) {
        Ok(transports) => isolated(&[&[("UCX_TLS", &transports), ("UCX_NET_DEVICES", "all")]], body),
        Err(_) => isolated(&[SHM, TCP], body),
    }
}

pub fn until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::yield_now();
    }
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251 + seed) as u8).collect()
}

pub fn connect(from: &Pool, id: u64, to: &Pool) -> Arc<Peer> {
    from.peer(id, Address::Known(to.address().unwrap()), false)
}

pub type Inbox = Arc<Mutex<Vec<(Vec<u8>, Vec<u8>)>>>;
pub const COLLECT: u16 = 7;

pub fn collect(pool: &Pool) -> Inbox {
    let inbox = Inbox::default();
    let filled = inbox.clone();
    pool.set_handler(COLLECT, move |header, data| filled.lock().unwrap().push((header.into(), data.into()))).unwrap();
    inbox
}

/// Two pools in one process. The target moves only when the test says so.
pub struct Pair {
    pub origin: Arc<Pool>,
    pub target: Arc<Pool>,
    pub peer: Arc<Peer>,
    pub inbox: Inbox,
}

impl Pair {
    pub fn new() -> Self {
        Self::with(Config::tuned())
    }

    pub fn with(config: Config) -> Self {
        let config = Config { shutdown_timeout: Duration::from_millis(50), ..config };
        let (origin, target) = (Pool::new(config.clone()).unwrap(), Pool::new(config).unwrap());
        let inbox = collect(&target);
        Self { peer: connect(&origin, 1, &target), origin, target, inbox }
    }

    pub fn serve(&self) -> impl FnMut() {
        || {
            self.target.progress();
            thread::yield_now();
        }
    }

    pub fn until(&self, mut done: impl FnMut() -> bool) {
        until(|| {
            self.origin.progress();
            self.target.progress();
            done()
        });
    }

    pub fn receive(&self, count: usize) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.until(|| self.inbox.lock().unwrap().len() >= count && self.origin.sends_in_flight() == 0);
        std::mem::take(&mut self.inbox.lock().unwrap())
    }

    pub fn flush(&self) {
        self.peer.flush().wait(&mut self.serve()).unwrap();
    }

    /// Zeroed heap memory of the target, which without RDMA only the target's progress can reach.
    pub fn window(&self, len: usize) -> (Memory, RemoteMemory) {
        let memory = map_zeroed(&self.target, len);
        let remote = RemoteMemory::new(self.peer.clone(), memory.packed_key()).unwrap();
        (memory, remote)
    }

    /// Runs `body` while another thread progresses the target.
    pub fn served<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let running = scope.spawn(body);
            until(|| self.target.progress() == 0 && running.is_finished());
            running.join().unwrap()
        })
    }
}

pub fn map_zeroed(pool: &Pool, len: usize) -> Memory {
    let words = vec![0u64; len.div_ceil(8)].leak();
    // SAFETY: the memory is never freed.
    unsafe { pool.map(words.as_mut_ptr().cast(), len, MapOptions::default()) }.unwrap()
}

pub fn contents(memory: &Memory) -> Vec<u8> {
    // SAFETY: host memory, on which the test has no operation in flight.
    unsafe { std::slice::from_raw_parts(memory.as_ptr(), memory.len()) }.to_vec()
}

pub fn word(memory: &Memory, index: usize) -> u64 {
    u64::from_ne_bytes(contents(memory)[8 * index..][..8].try_into().unwrap())
}
