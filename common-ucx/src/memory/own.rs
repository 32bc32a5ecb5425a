//! The keys of this process's live memory.
//!
//! A peer can be this very process, and UCX would then follow a stale key into whatever now lies at its address. So
//! whoever uses such a key is noted here, and is told when the memory goes.

use crate::{Error, Result};
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

/// Memory that UCX has allocated. It is freed with the last of these.
pub(crate) type Allocation = Arc<dyn Any + Send + Sync>;

/// One use of a key. It is noted beyond its `RemoteMemory`, whose last put may still be under way.
pub(crate) struct User {
    /// The address of its peer.
    pub peer: usize,
    /// The `RemoteMemory` holds the other reference.
    pub is_revoked: Arc<AtomicBool>,
    /// Runs when the memory goes. It may keep the allocation for operations that are under way.
    pub finish: Box<dyn FnOnce(Option<Allocation>) + Send>,
}

#[derive(Default)]
struct Entry {
    /// A range that is registered twice can get the same key.
    memories: usize,
    users: Vec<User>,
    /// A pool has ended without its flush, so a put may land at any time.
    may_be_written: bool,
}

static LIVE: Mutex<BTreeMap<Box<[u8]>, Entry>> = Mutex::new(BTreeMap::new());

pub(crate) const GONE: Error = Error::Invalid("the key is that of memory which this process has dropped");

/// The number by which keys name this process. A forked child has another.
pub(crate) fn process() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}

pub(super) fn add(key: &[u8]) {
    LIVE.lock().entry(key.into()).or_default().memories += 1;
}

pub(super) fn remove(key: &[u8], allocation: Option<Allocation>) {
    let mut live = LIVE.lock();
    let Some(entry) = live.get_mut(key) else { return };
    entry.memories -= 1;
    if entry.memories != 0 {
        return;
    }
    let Entry { users, may_be_written, .. } = std::mem::take(entry);
    live.remove(key);
    // The users lock workers, and a thread that holds a worker may be waiting for the list.
    drop(live);
    for user in users {
        user.is_revoked.store(true, SeqCst);
        (user.finish)(allocation.clone());
    }
    if may_be_written {
        std::mem::forget(allocation);
    }
}

/// Tells `user` when the memory of `key` goes. Fails if it has gone already.
pub(crate) fn watch(key: &[u8], user: User) -> Result<()> {
    let mut live = LIVE.lock();
    let users = &mut live.get_mut(key).ok_or(GONE)?.users;
    // The new user's flush covers the earlier ones of its peer.
    users.retain(|other| other.peer != user.peer || Arc::strong_count(&other.is_revoked) > 1);
    users.push(user);
    Ok(())
}

/// Keeps for good every allocation that this process has used through a key.
pub(crate) fn keep_used() {
    for entry in LIVE.lock().values_mut() {
        entry.may_be_written |= !entry.users.is_empty();
    }
}

#[test]
fn ended_users_of_a_key_do_not_add_up() {
    let key = b"a key that no other test has";
    add(key);
    for peer in [1, 2].repeat(100) {
        watch(key, User { peer, is_revoked: Arc::default(), finish: Box::new(drop) }).unwrap();
    }
    assert_eq!(LIVE.lock()[&key[..]].users.len(), 2);
    remove(key, None);
}
