//! Every public path, signature, field and trait implementation of version 0.1.0.

use common_ucx::{
    Address, Advice, AtomicOp, Callback, Capabilities, Completion, Config, Error, Lookup, MAX_HEADER_BYTES, MapOptions,
    Memory, MemoryType, Peer, Pool, RemoteMemory, Result, Word, Workers, memory_hooks, version,
};
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

type Idle<'a> = &'a mut dyn FnMut();
type Done = Option<Callback>;

/// Fails to build unless each expression has its type.
macro_rules! typed {
    ($($value:expr => $type:ty;)*) => { $(let _: $type = $value;)* };
}

/// Fails to build unless each type has all the traits.
macro_rules! implement {
    ($($type:ty),* => $($bounds:tt)*) => {{
        fn check<T: $($bounds)*>() {}
        $(check::<$type>();)*
    }};
}

fn free_items(callback: Box<dyn FnOnce(Result<()>) + Send>, lookup: Lookup, result: Result<u8, ()>) {
    const _: () = assert!(MAX_HEADER_BYTES == 128usize);
    typed! {
        version => fn() -> (u32, u32, u32);
        memory_hooks::take_over_unmap_events => fn();
        memory_hooks::unmapped => fn(*mut u8, usize);
        callback => Callback;
        lookup => Arc<dyn Fn(u64) -> std::result::Result<Vec<u8>, Error> + Send + Sync>;
        result => std::result::Result<u8, ()>;
    }
}

fn traits() {
    implement!(Pool, Peer, Memory, RemoteMemory, Completion, Address<'static> => Send + Sync + Unpin + 'static);
    implement!(Capabilities, Config, Error => Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    implement!(Advice, AtomicOp, MapOptions, MemoryType, Workers => Copy + Debug + Send + Sync + Unpin + UnwindSafe);
    implement!(AtomicOp, Capabilities, Error, MemoryType, Workers => Eq);
    implement!(Capabilities, Completion, Config, MapOptions => Default);
    implement!(Memory => UnwindSafe + RefUnwindSafe);
    implement!(Address<'static> => Clone);
    implement!(Error => std::error::Error);
    implement!(u32, u64 => Word);
}

/// The patterns have no `..` and no `_`, since a user's literal or match would not survive a new field or variant.
fn structs(config: Config, capabilities: Capabilities, options: MapOptions) {
    let Config {
        env_prefix,
        workers,
        wakeup,
        max_outstanding_per_endpoint,
        max_outstanding_per_worker,
        estimated_endpoints,
        defaults,
        shutdown_timeout,
    } = config;
    let (Capabilities { rdma, hardware_atomics, transports }, MapOptions { nonblocking, memory_type }) =
        (capabilities, options);
    typed! {
        (env_prefix, workers, wakeup) => (Option<String>, Workers, bool);
        [max_outstanding_per_endpoint, max_outstanding_per_worker, estimated_endpoints] => [usize; 3];
        (defaults, shutdown_timeout) => (Vec<(String, String)>, Duration);
        Config::TUNED_DEFAULTS => &[(&str, &str)];
        Config::tuned => fn() -> Config;
        (rdma, hardware_atomics, transports) => (bool, bool, String);
        (nonblocking, memory_type) => (bool, Option<MemoryType>);
        [MemoryType::HOST, MemoryType::CUDA, MemoryType::ROCM, MemoryType(0u32)] => [MemoryType; 4];
    }
}

fn enums(workers: Workers, advice: Advice, op: AtomicOp, address: Address<'_>) {
    let (Workers::Shared | Workers::PerThread) = workers;
    let (Advice::Normal | Advice::WillNeed) = advice;
    let (AtomicOp::Add | AtomicOp::And | AtomicOp::Or | AtomicOp::Xor | AtomicOp::Swap) = op;
    match address {
        Address::Known(bytes) => _ = bytes as &[u8],
        Address::Lookup(lookup) => _ = lookup as Lookup,
        Address::Later => {}
    }
    typed! {
        (advice as u32, op as u32) => (u32, u32);
        Error::Ucx { call: "", status: 0i8 } => Error;
        Error::NoAddress { peer: 0u64, reason: String::new() } => Error;
        Error::OutOfRange { address: 0u64, len: 0usize } => Error;
        [Error::Setting, Error::Other] => [fn(String) -> Error; 2];
        [Error::Invalid(""), Error::WaitInCallback, Error::Closed] => [Error; 3];
    }
}

fn pool(
    pool: &Pool,
    handler: impl Fn(&[u8], &[u8]) + Send + Sync + 'static,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) {
    typed! {
        Pool::new => fn(Config) -> Result<Arc<Pool>>;
        [Pool::allows_shared_memory, Pool::supports_device_memory] => [fn(&Pool) -> bool; 2];
        Pool::fabric => fn(&Pool) -> Result<Capabilities>;
        pool.set_handler(0u16, handler) => Result<()>;
        Pool::address => fn(&Pool) -> Result<&[u8]>;
        Pool::peer => fn(&Pool, u64, Address<'_>, bool) -> Arc<Peer>;
        Pool::find_peer => fn(&Pool, u64) -> Option<Arc<Peer>>;
        pool.exchange(&[] as &[Arc<Peer>], all_gather) => Result<()>;
        [Pool::flush, Pool::flush_worker] => [fn(&Pool) -> Completion; 2];
        Pool::map => unsafe fn(&Pool, *mut u8, usize, MapOptions) -> Result<Memory>;
        Pool::allocate => fn(&Pool, usize, MapOptions) -> Result<Memory>;
        Pool::allocate_at => unsafe fn(&Pool, usize, usize, MapOptions) -> Result<Memory>;
        Pool::buffer => fn(&Pool) -> Vec<u8>;
        [Pool::progress, Pool::preferred_message_bytes, Pool::sends_in_flight] => [fn(&Pool) -> usize; 3];
        [Pool::worker_count, Pool::idle_worker_count, Pool::endpoint_count, Pool::key_count] => [fn(&Pool) -> usize; 4];
        [Pool::failure_count, Pool::panic_count, Pool::outstanding_operations] => [fn(&Pool) -> u64; 3];
        Pool::is_device => fn(&Pool, *const u8, usize) -> bool;
        Pool::copy_from_device => unsafe fn(&Pool, &mut [u8], *const u8) -> Result<()>;
        Pool::copy_to_device => unsafe fn(&Pool, *mut u8, &[u8]) -> Result<()>;
        Pool::sleep => fn(&Pool, Option<Duration>) -> Result<()>;
        [Pool::wake, Pool::shutdown] => [fn(&Pool); 2];
    }
}

fn peer_and_completion() {
    typed! {
        Peer::id => fn(&Peer) -> u64;
        Peer::has_address => fn(&Peer) -> bool;
        Peer::set_address => fn(&Peer, Address<'_>);
        Peer::failure => fn(&Peer) -> Option<Error>;
        Peer::capabilities => fn(&Peer) -> Result<Capabilities>;
        [Peer::flush, Peer::flush_local] => [fn(&Peer) -> Completion; 2];
        Peer::fence => fn(&Peer, Idle) -> Result<()>;
        Peer::send => fn(&Peer, u16, &[u8], &[u8]) -> Result<()>;
        Peer::send_owned => fn(&Peer, u16, &[u8], Vec<u8>) -> Result<()>;
        Peer::send_borrowed => unsafe fn(&Peer, u16, &[u8], *const u8, usize) -> Result<()>;
        Peer::sends_in_flight => fn(&Peer) -> usize;
        Completion::poll => fn(&mut Completion) -> Result<bool>;
        Completion::wait => fn(Completion, Idle) -> Result<()>;
        Completion::merge => fn(&mut Completion, Completion);
    }
}

fn memory<T: Word>() {
    type Remote = RemoteMemory;
    implement!(T => Copy + Default + Send);
    typed! {
        Memory::as_ptr => fn(&Memory) -> *mut u8;
        Memory::address => fn(&Memory) -> u64;
        Memory::len => fn(&Memory) -> usize;
        Memory::is_empty => fn(&Memory) -> bool;
        Memory::memory_type => fn(&Memory) -> MemoryType;
        Memory::packed_key => fn(&Memory) -> &[u8];
        Memory::advise => fn(&Memory, usize, usize, Advice) -> Result<()>;
        Remote::new => fn(Arc<Peer>, &[u8]) -> Result<Remote>;
        Remote::peer => fn(&Remote) -> &Arc<Peer>;
        Remote::address => fn(&Remote) -> u64;
        Remote::len => fn(&Remote) -> usize;
        Remote::is_empty => fn(&Remote) -> bool;
        Remote::put => fn(&Remote, &[u8], u64, Idle) -> Result<()>;
        Remote::get => fn(&Remote, &mut [u8], u64, Idle) -> Result<()>;
        Remote::post::<T> => fn(&Remote, AtomicOp, T, u64, Idle) -> Result<()>;
        Remote::fetch::<T> => fn(&Remote, AtomicOp, T, u64, Idle) -> Result<T>;
        Remote::compare_swap::<T> => fn(&Remote, T, T, u64, Idle) -> Result<T>;
        Remote::put_nb => unsafe fn(&Remote, *const u8, usize, u64, Done) -> Result<Completion>;
        Remote::get_nb => unsafe fn(&Remote, *mut u8, usize, u64, Done) -> Result<Completion>;
        Remote::post_nb::<T> => fn(&Remote, AtomicOp, T, u64, Done) -> Result<Completion>;
        Remote::fetch_nb::<T> => unsafe fn(&Remote, AtomicOp, T, u64, *mut T, Done) -> Result<Completion>;
        Remote::compare_swap_nb::<T> => unsafe fn(&Remote, T, T, u64, *mut T, Done) -> Result<Completion>;
    }
}
