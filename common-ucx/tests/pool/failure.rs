//! Peers in other processes that die, stall or leave.

use crate::harness::*;
use common_ucx::*;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::yield_now;
use std::time::{Duration, Instant};

const STALL: u16 = 1;
const LEAVE: u16 = 2;
const LEN: usize = 8 << 20;

struct Scene {
    pool: Arc<Pool>,
    remote: RemoteMemory,
    target: Child,
}

fn config() -> Config {
    Config { shutdown_timeout: Duration::from_millis(200), ..Config::tuned() }
}

fn be_the_target() -> ! {
    let (pool, (sender, orders)) = (Pool::new(config()).unwrap(), mpsc::channel());
    for id in [STALL, LEAVE] {
        let sender = sender.clone();
        pool.set_handler(id, move |address, rest| sender.send((id, [address, rest].concat())).unwrap()).unwrap();
    }
    pool.set_handler(COLLECT, |_, _| ()).unwrap();
    let memory = map_zeroed(&pool, LEN);
    println!("\n>{:?}\n>{:?}", pool.address().unwrap(), memory.packed_key());
    let mut order = None;
    until(|| {
        pool.progress();
        order = orders.try_recv().ok();
        order.is_some()
    });
    match order.unwrap() {
        (STALL, _) => _ = std::io::stdin().read_line(&mut String::new()),
        (_, address) => pool.peer(0, Address::Known(&address), false).send(COLLECT, &[], b"last words").unwrap(),
    }
    pool.shutdown();
    std::process::exit(0)
}

impl Scene {
    /// Both the service worker and this thread's worker are connected on return.
    fn new() -> (Self, Inbox) {
        if role().as_deref() == Some("target") {
            be_the_target();
        }
        let mut command = again("target");
        command.env("UCX_LOG_FILE", "stderr").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut target = command.spawn().unwrap();
        let mut lists = BufReader::new(target.stdout.as_mut().unwrap()).lines().filter_map(|line| {
            let line = line.unwrap();
            let numbers = line.strip_prefix(">[")?.strip_suffix(']')?.split(", ");
            Some(numbers.map(|number| number.parse().unwrap()).collect::<Vec<u8>>())
        });
        let pool = Pool::new(config()).unwrap();
        let (inbox, peer) = (collect(&pool), pool.peer(1, Address::Known(&lists.next().unwrap()), false));
        let remote = RemoteMemory::new(peer.clone(), &lists.next().unwrap()).unwrap();
        peer.send(COLLECT, &[], &[]).unwrap();
        remote.post(AtomicOp::Add, 4u64, remote.address(), &mut yield_now).unwrap();
        peer.fence(&mut yield_now).unwrap();
        assert_eq!(remote.fetch(AtomicOp::Add, 0u64, remote.address(), &mut yield_now), Ok(4));
        (Self { pool, remote, target }, inbox)
    }

    fn order(&self, id: u16) {
        self.remote.peer().send(id, &[], self.pool.address().unwrap()).unwrap();
        until(|| self.pool.progress() == 0 && self.pool.sends_in_flight() == 0);
    }

    /// Leaves a get, a fetch, a put and many sends unfinished, and returns the outcomes of the first two.
    fn overload(&self) -> mpsc::Receiver<Result<()>> {
        self.order(STALL);
        std::thread::sleep(Duration::from_millis(300));
        let (sender, outcome) = mpsc::channel();
        let done = || -> Option<Callback> {
            let sender = sender.clone();
            Some(Box::new(move |outcome| _ = sender.send(outcome)))
        };
        // SAFETY: the buffers are never freed.
        unsafe {
            self.remote.get_nb(vec![0; LEN].leak().as_mut_ptr(), LEN, self.remote.address(), done()).unwrap();
            self.remote.put_nb(vec![0; LEN].leak().as_ptr(), LEN, self.remote.address(), None).unwrap();
            self.remote.fetch_nb(AtomicOp::Add, 1u64, self.remote.address(), Box::leak(Box::new(0)), done()).unwrap();
        }
        (0..300).for_each(|_| self.remote.peer().send(COLLECT, &[], &[0; 60_000]).unwrap());
        assert!(self.pool.sends_in_flight() > 0);
        outcome
    }

    fn kill(&mut self) {
        self.target.kill().unwrap();
        self.target.wait().unwrap();
    }

    fn check_shutdown(&self) {
        let start = Instant::now();
        self.pool.shutdown();
        assert!(start.elapsed() < Duration::from_secs(20));
        assert!(self.remote.peer().send(COLLECT, &[], &[]).is_err());
        assert!(self.remote.put(&[1], self.remote.address(), &mut || ()).is_err());
        assert_eq!(
            (self.pool.worker_count(), self.pool.allocate(8, MapOptions::default()).err()),
            (0, Some(Error::Closed))
        );
    }
}

#[test]
fn the_death_of_a_peer_fails_everything_in_flight() {
    isolated(&[TCP], || {
        let (mut scene, _) = Scene::new();
        let (outcome, peer) = (scene.overload(), scene.remote.peer().clone());
        let flush = peer.flush();
        assert_eq!((peer.failure(), scene.pool.failure_count()), (None, 0));
        scene.kill();
        assert!(matches!(flush.wait(&mut yield_now), Err(Error::Ucx { .. })));
        assert_eq!(outcome.try_iter().filter(Result::is_err).count(), 2);
        until(|| scene.pool.progress() == 0 && scene.pool.sends_in_flight() == 0);
        assert_eq!((peer.send(COLLECT, &[], &[]).err(), scene.pool.failure_count()), (peer.failure(), 1));
        assert!(peer.flush().poll().is_err());
        scene.check_shutdown();
    });
}

#[test]
fn the_death_of_an_idle_peer_is_noticed() {
    isolated(&[TCP], || {
        let (mut scene, _) = Scene::new();
        scene.kill();
        until(|| scene.pool.progress() == 0 && scene.pool.failure_count() == 1);
        assert!(scene.remote.peer().failure().is_some());
    });
}

#[test]
fn a_first_send_to_a_peer_that_has_gone_fails() {
    isolated(&[&[TCP[0], ("UCX_LOG_LEVEL", "fatal")]], || {
        let pair = Pair::new();
        pair.target.shutdown();
        let sent = pair.peer.send(COLLECT, &[], &[]);
        pair.until(|| sent.is_err() || pair.peer.failure().is_some());
        assert_eq!(pair.origin.failure_count(), 1);
    });
}

#[test]
fn shutdown_is_quiet_after_the_peer_has_died() {
    on_each_transport(|| {
        let (mut scene, _) = Scene::new();
        scene.kill();
        scene.check_shutdown();
    });
}

#[test]
fn shutdown_is_quiet_and_fails_unfinished_work_when_the_peer_stalls() {
    isolated(&[SHM, TCP], || {
        let (mut scene, _) = Scene::new();
        let (outcome, mut flush) = (scene.overload(), scene.remote.peer().flush());
        scene.check_shutdown();
        assert!(flush.poll().is_err());
        let outcomes: Vec<_> = outcome.try_iter().collect();
        assert!(outcomes.len() == 2 && outcomes.iter().any(Result::is_err), "{outcomes:?}");
        assert!(scene.target.wait().unwrap().success());
    });
}

#[test]
fn shutdown_delivers_the_last_message_and_is_quiet_when_both_sides_leave_at_once() {
    on_each_transport(|| {
        for _ in 0..10 {
            let (mut scene, inbox) = Scene::new();
            scene.order(LEAVE);
            until(|| scene.pool.progress() == 0 && !inbox.lock().unwrap().is_empty());
            scene.check_shutdown();
            assert!(scene.target.wait().unwrap().success());
        }
    });
}
