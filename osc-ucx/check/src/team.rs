//! The order that OpenMP's teams, barriers and tasks give, whichever library runs them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::thread::{self, Point, UNKNOWN_END};

/// A thread's place in a team.
#[derive(Default)]
pub struct Member {
    team: u64,
    barriers: u64,
    /// The sections that are left for this thread.
    pub sections: Option<Box<dyn Iterator<Item = u32>>>,
}

thread_local! {
    /// The innermost team comes last.
    static MEMBERSHIPS: RefCell<Vec<Member>> = const { RefCell::new(Vec::new()) };
}

/// Runs `action` on this thread's place in its innermost team, if it is in one.
pub fn with_member<T>(action: impl FnOnce(&mut Member) -> T) -> Option<T> {
    MEMBERSHIPS.try_with(|memberships| memberships.borrow_mut().last_mut().map(action)).ok().flatten()
}

/// A number for a team or a task. It is never zero.
pub fn new_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Where all tasks leave their clocks. A wait for some tasks thus counts as one for all that have ended.
pub fn ended_tasks() -> Point {
    Point::of("ended tasks")
}

/// A point of the innermost team.
pub fn point(name: &str) -> Point {
    Point::of((name, with_member(|member| member.team)))
}

pub fn fork() -> u64 {
    let team = new_number();
    thread::fork(Point::of(("fork", team)));
    team
}

pub fn join(team: u64) {
    thread::join([Point::of(("join", team)), ended_tasks()]);
}

pub fn enter(team: u64) {
    let birth = Point::of(("fork", team));
    thread::note_birth(birth, UNKNOWN_END);
    thread::acquire(birth);
    _ = MEMBERSHIPS.try_with(|memberships| memberships.borrow_mut().push(Member { team, ..Member::default() }));
}

pub fn leave() {
    if let Ok(Some(member)) = MEMBERSHIPS.try_with(|memberships| memberships.borrow_mut().pop()) {
        thread::release(Point::of(("join", member.team)));
    }
}

/// Barriers take turns at two points, since a fast thread reaches the next before a slow one has left this.
pub fn reach_barrier() {
    if let Some(point) = with_member(|member| Point::of((member.team, member.barriers % 2))) {
        thread::release(point);
    }
}

pub fn pass_barrier() {
    let point = with_member(|member| {
        member.barriers += 1;
        Point::of((member.team, (member.barriers - 1) % 2))
    });
    point.into_iter().chain([ended_tasks()]).for_each(thread::acquire);
}
