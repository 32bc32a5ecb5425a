//! Shows that the simulator has teeth: plants one fault at a time in a copy of the source, and sees it caught.

use crate::{FIRST_DEVICE_SEED, FIRST_MIXED_SEED};
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const CRATES: [&str; 4] = ["float-env", "osc-ucx/data", "osc-ucx/proto", "tests/sim"];
/// The unchanged source must pass these schedules, and each fault must show within them.
const SCHEDULES: &str = "5000";

/// Replaces the one occurrence of `right` in a file of `osc-ucx/proto/src`.
pub struct Fault {
    pub name: &'static str,
    file: &'static str,
    right: &'static str,
    wrong: &'static str,
    first_seed: u64,
}

macro_rules! faults {
    ($(from $seed:expr; $($name:literal in $file:literal: $right:literal => $wrong:literal;)+)+) => {
        &[$($(Fault { name: $name, file: $file, right: $right, wrong: $wrong, first_seed: $seed }),+),+]
    };
}

pub const FAULTS: &[Fault] = faults! {
    from 0;
    "a release stores zero" in "sync/lock.rs":
        "words.post_add(LOCK, share.wrapping_neg())" => "words.store(LOCK, 0)";
    "a reader ignores the writer" in "sync/lock.rs":
        "LockStep::ReaderCounted if seen & WRITER == 0" => "LockStep::ReaderCounted";
    "readers never let a writer in" in "sync/lock.rs":
        "_ => hold_back(words, now())?" => "_ => LockStep::Granted";
    "a notified message overtakes a trailing notification" in "route/native/route.rs":
        "self.trailing.mark(Level::Remote).is_some()\n            || self.target" => "self.target";
    "a new lock has no guard" in "channel/stream/inbox.rs":
        "exposure.state.set_guard(true);" => "";
    "lock_all passes a shut gate" in "epoch/gates/switch.rs":
        "!gate.side.is_open_after(changes)" => "gate.side == Side::Writers && !gate.side.is_open_after(changes)";
    "a switch waits for nobody at the gates" in "epoch/gates/switch.rs":
        "return gate.have_left(arrivals)" => "_ = (gate, arrivals)";
    "a switch ignores the writer of an unguarded lock" in "epoch/gates/switch.rs":
        "GUARD)? & WRITER != 0" => "GUARD)? & WRITER == 1";
    "a switch never gives up" in "epoch/gates/switch.rs":
        "if now < deadline {" => "if deadline != 0 {";
    "an unguarded lock is not listed" in "epoch/gates/writer.rs":
        "word, Atomic::Or, bit)" => "word, Atomic::Or, bit & 0)";
    "a first writer leaves its lock unguarded" in "epoch/gates/writer.rs":
        "self.change_lock(Atomic::Or, GUARD)" => "self.change_lock(Atomic::Or, 0)";
    "a lease is granted in the writers' phase" in "epoch/gates/lease.rs":
        "if !Side::Readers.is_open_after(changes) {" => "if false {";
    "a lock ignores that its lease is revoked" in "sync/lease.rs":
        "self.word(LEASE).load(SeqCst) == number" => "self.word(LEASE).load(SeqCst) <= number";
    "a switch ignores lock_all under a lease" in "epoch/gates/eviction.rs":
        "HOLDS_ALL)? != 0" => "HOLDS_ALL)? == 2";
    "a switch adopts no lock" in "epoch/gates/eviction.rs":
        "LeaseSlot::target_in(lock)" => "LeaseSlot::target_in(lock & 0)";
    "a lock is adopted twice" in "epoch/gates/eviction.rs":
        "slot + ADOPTED)? != 0" => "slot + ADOPTED)? == u64::MAX";
    "a target keeps quiet about its guard" in "channel/stream/inbox.rs":
        "self.respond(batch, kind::GUARD_NOTICE, &[]);" => "_ = batch;";
    "a lock by message is not awaited" in "epoch/passive.rs":
        "!self.locks.are_eager.load(Relaxed) && !plan.is_native" => "!plan.is_native";
    "an acknowledgement comes one batch early" in "channel/stream/inbox.rs":
        "cursor: receiver.batches.next" => "cursor: 1 + receiver.batches.next";
    "batches ignore their sequence numbers" in "channel/stream/inbox.rs":
        "header.sequence == receiver.batches.next" => "true";
    "replies ignore their sequence numbers" in "channel/stream/origin.rs":
        "header.sequence != self.replies.next" => "false";
    "credit is dropped" in "channel/stream/origin.rs":
        "self.unacknowledged -= released" => "self.unacknowledged -= released / 2";
    "the backlog has no bound" in "channel/sender.rs":
        "self.queued_bytes > Tuning::BACKLOG_BYTES" => "false";
    "a large source counts as copied" in "channel/sender.rs":
        "issued += 1;\n        self.tickets.local = self.tickets.issued;" => "issued += 1;";
    "an unlock overtakes a lent reply" in "channel/outbox.rs":
        "self.inner.lock().sender.tickets.lent" => "0";
    "a batch goes on without the accumulate lock" in "channel/execute.rs":
        "is_atomic && guard.is_none()" => "false";
    "a failed probe stops nothing" in "channel/execute.rs":
        "outcome.probe_failed |= is_probe" => "outcome.probe_failed = false";
    "cross-memory attach overtakes the ring" in "route/ring.rs":
        "self.drain().await?;" => "";
    "a native accumulate takes no lock" in "route/native/remote_lock.rs":
        "Atomic::SwapIfEqual(0), 1, &mut holder)?;" => "Atomic::Add, 1, Box::leak(Box::new(0)))?; holder = 0;";
    "an origin keeps a stale map of regions" in "regions/replica.rs":
        "self.regions.remove(change.base);" => "";
    "an access does not wait for the post" in "epoch/post.rs":
        "origin.state().count(Signal::Post, self.rank) != self.posts.load(Relaxed)" => "origin.rank() < u32::MAX";
    "a fence completes only locally" in "epoch/barrier.rs":
        "(self.active.targets.flush_touched(Level::Remote), " => "(self.active.targets.flush_touched(Level::Request), ";
    "the barrier is a round short" in "epoch/barrier.rs":
        "count.next_power_of_two().ilog2()" => "count.ilog2()";
    "a host gathers without its last rank" in "sync/host.rs":
        "(0..children).map(calls_of)" => "(0..children - 1).map(calls_of)";
    "a member does not wait for the other hosts" in "epoch/host_barrier.rs":
        "Some(words) => words.released(number)" => "Some(words) => words.gathered(number)";
    "a leader frees the words that its members read" in "epoch/host_barrier.rs":
        "drop(gather(origin, words, Cause::Free, number))" => "_ = words";
    "a member that arrives by message is not released" in "epoch/host_barrier.rs":
        "unmapped.push(rank);" => "unmapped.clear();";
    "free waits for nobody" in "epoch/barrier.rs":
        "self.barrier(Calls::FREE)? != Calls::FREE" => "false";
    "a complete leaves an early operation behind" in "epoch/post.rs":
        "std::mem::take(&mut early.operations)" => "std::mem::take(&mut early.operations).into_iter().skip(1)";
    "a signal frees sources that have not left" in "route/message.rs":
        "move || origin.wire().is_drained(rank))" => "move || origin.rank() != u32::MAX)";
    "a mapped region overtakes an operation that reaches into it" in "route/ring.rs":
        "<dyn Route>::flush(self, origin).await.map(|()| protocol)" => "Ok(protocol)";
    "a ring thread is never woken" in "channel/ring/takeover.rs":
        "&& (self.target.wake)();" => "&& false;";
    from FIRST_MIXED_SEED;
    "an adoption that the holder has missed stays" in "epoch/gates/eviction.rs":
        "words.peek(origin, slot)? != lock" => "false";
    "a refused attempt leaves its adoption behind" in "epoch/passive.rs":
        "if is_ours { gates::leave_slot(self.targets, link.rank) }"
            => "if is_ours { Ok(self.targets.origin.state().lease_slot(link.rank).free()) }";
    "a CPU ignores the adapters' side of the accumulate lock" in "sync/accumulate.rs":
        "self.word(REMOTE).load(SeqCst) != 0" => "false";
    "a stripe's taker ignores the holder of the whole part" in "sync/accumulate.rs":
        "self.word(SHUT).load(SeqCst) != 0 || " => "";
    "a taker of the whole part ignores the stripes" in "sync/accumulate.rs":
        "stripe.load(SeqCst) & 1 == 0" => "stripe.load(SeqCst) != u64::MAX";
    "an origin does not read the stripes" in "route/native/remote_lock.rs":
        "!self.stripes.is_empty()" => "false";
    "a CPU's release leaves no trace" in "sync/accumulate.rs":
        "self.host.store(self.before + 2, Release)" => "self.host.store(self.before, Release)";
    "an origin goes on beside a CPU that holds the lock" in "route/native/remote_lock.rs":
        "self.is_alone || self.seen.is_free()" => "true";
    "an origin does not read the CPUs' word again" in "route/native/remote_lock.rs":
        "may_be_alone && self.seen.sum() == before" => "may_be_alone";
    "a shared epoch counts as exclusive" in "route/native/route.rs":
        "epoch == Epoch::Exclusive" => "true";
    "a take-back in an exclusive epoch takes no lock" in "route/native/offer/take_back.rs":
        "offer.is_none() && !open.needs_lock {\n        return apply_under(origin, target, None, None,"
            => "!open.needs_lock && offer.is_none_or(|it| !it.batch.needs_lock && it.line.abandon()) {
                return apply_under(origin, target, None, offer,";
    "a take-back leaves the offer unmarked" in "route/native/offer/take_back.rs":
        "trip.put_word(first + DONE, done)" => "trip.put_word(first + RESULTS, done)";
    "a take-back repeats what the target has applied" in "route/native/offer/take_back.rs":
        "kept[DONE] >> DONE_SHIFT >= offer.number" => "kept[DONE] >> DONE_SHIFT > offer.number";
    "a take-back reads a region that may be detached" in "route/native/offer/take_back.rs":
        "offer.is_some() && origin.plan.is_dynamic()" => "false";
    "the target applies an offer that was taken back" in "channel/offered.rs":
        "number <= origin[DONE]" => "number < origin[DONE]";
    "the target keeps no result" in "channel/offered.rs":
        "word.store(value, Relaxed)" => "word.store(value & 0, Relaxed)";
    "results that the target cannot keep are offered" in "route/native/offer/batch.rs":
        "self.blocks == 0" => "true";
    "a second offer follows an abandoned one" in "route/native/offer/line.rs":
        "*state = State::Abandoned { deadline: 0 };\n        }\n        matches!(*state, State::Abandoned { .. })"
            => "self.contact.note_return(); *state = State::Idle; return true; } false";
    "an offer is never taken back" in "route/native/offer/queue.rs":
        "origin.wire().now() > flight.deadline" => "flight.deadline == 0";
    "a large accumulate overtakes the offers" in "route/native/offer/queue.rs":
        "|batches| !batches.open.is_empty())" => "|_| false)";
    "free awaits no answer" in "route/native/route.rs":
        "self.offers.finish_last_answer()" => "Step::done(())";
    "free awaits no release" in "route/native/target.rs":
        "self.access.state.settle().await.and(self.land_words().await)" => "self.land_words().await";
    "a native operation overtakes what rode with a signal" in "route/native/route.rs":
        "protocol != Protocol::Stream && !self.is_past_signal()" => "false";
    "a put writes the gaps" in "route/native/image.rs":
        "|_, _| false" => "|a, b| self.spans.iter().any(|(s, _)| s.address <= a.address && end(b) <= end(*s))";
    "a get bridges a hole between regions" in "route/native/image.rs":
        "between <= spare && is_in_one_region()" => "between <= spare";
    "a CPU changes an integer that adapters change too" in "route/atomics.rs":
        " && !self.adapter().is_some_and(|target| target.uses_intrinsics)" => "";
    "a flush forgets a native put" in "route/native/route.rs":
        "self.started.fetch_add(1, SeqCst)" => "self.started.fetch_add(0, SeqCst)";
    "a detach tells no origin" in "route/regions.rs":
        "to.state.start_flag(word, false)" => "to.state.start_flag(word, true)";
    "a counter overtakes a native put" in "route/native/trailing.rs":
        "if !increments.is_over()? {" => "if increments.amounts.is_empty() && !increments.is_over()? {";
    "a counter overtakes the offers" in "route/native/route.rs":
        "offers.is_applied(*offer)" => "offers.is_applied(*offer) || true";
    "a notification in an offer overtakes a native put" in "route/native/route.rs":
        "self.is_flushed(started) && self.offers" => "self.offers";
    "a take-back notifies a second time" in "route/native/offer/take_back.rs":
        "offer.filter(|_| done.is_some())" => "offer";
    "a flush leaves a notification under way" in "route/native/trailing.rs":
        "queue.landed.load(SeqCst) >= mark" => "mark < u64::MAX";
    "a flush reads nothing back" in "route/native/read_back.rs":
        "target.start_reads()?;" => "";
    "the read starts before the puts are acknowledged" in "route/native/read_back.rs":
        "(Arc::downgrade(self), self.access.peer.flush()?, false)" => "(Arc::downgrade(self), None::<NativeFlush>, false)";
    "a second adapter counts as keeping order" in "route/native/read_back.rs":
        "WriteOrder::Strict if !self.access.has_several_adapters" => "WriteOrder::Strict if true";
    "relaxed ordering counts as strict" in "route/native/read_back.rs":
        " || self.state.memory.write_order() == WriteOrder::Relaxed" => "";
    "device memory is not read back" in "route/native/read_back.rs":
        "write.memory.start_read_back(write.address)?;" => "drop(write);";
    "the adapter of the atomics does not read" in "route/native/read_back.rs":
        "self.access.has_several_adapters && self.uses_atomics" => "false";
    "a signal passes a packed put" in "route/native/route.rs":
        " && !self.target.has_writes_to_land()" => "";
    "a counter passes an acknowledged put" in "route/native/trailing.rs":
        "target.flush()?" => "target.access.peer.flush()?";
    "a take-back notifies before its puts have landed" in "route/native/offer/take_back.rs":
        "target.land_puts().await?;" => "";
    "a get passes the atomic that takes the accumulate lock" in "route/native/remote_lock.rs":
        "target.land_words().await?;" => "";
    "the accumulate lock is released before the puts have landed" in "route/native/remote_lock.rs":
        "self.target.land_puts().await" => "Ok(())";
    "an adapter's atomic counts as landed" in "route/native/intrinsic.rs":
        "if action.writes() { target.land_words()" => "if false { target.land_words()";
    "free passes a release through another adapter" in "route/native/target.rs":
        ".and(self.land_words().await)" => "";
    "a batch with many results waits for a flush" in "route/native/offer/queue.rs":
        "else { self.may_go_later(&batches.open) }" => "else { true }";
    "progress sends only what a call would offer" in "route/native/offer/queue.rs":
        "self.send_open(&mut batches);" => "";
    "results that only the answer holds are taken back" in "route/native/offer/queue.rs":
        "else { Flight::FOR_GOOD }" => "else { 0 }";
    from 0;
    "a counter overtakes the ring" in "route/ring.rs":
        "if self.is_busy() {" => "if false {";
    "a notified get is answered from the window" in "channel/sender.rs":
        "&& self.operation.counter.is_none()" => "";
    "a refused operation notifies" in "channel/execute.rs":
        "applied && !window.notify(counter)" => "!window.notify(counter)";
    "a write that was cut short starts again" in "channel/ring/slots.rs":
        "outcome.resume_after(done.written);" => "";
    "the rest of a reduction is written from its source" in "channel/ring/slots.rs":
        "if stop.written.bytes != 0 {" => "if false {";
    "a write that was cut short gives up the accumulate lock" in "channel/execute.rs":
        "guard.pass_on();" => "drop(guard);";

    from FIRST_DEVICE_SEED;
    "a flush does not wait for the GPU" in "epoch/targets.rs":
        "on_streams.and(self.finish_jobs())" => "on_streams";
    "a kernel outlasts its accumulate lock" in "route/device_queue.rs":
        "if !guards.is_empty() {" => "if false {";
    "accumulates on the same bytes share a kernel" in "memory/device/batch.rs":
        "end <= target.span.start" => "end != 0";
    "results leave the staging before the GPU has filled it" in "memory/device/batch.rs":
        "        self.synchronize()?;\n" => "";
    "a notification overtakes the GPU's earlier work" in "epoch/link.rs":
        "operation.counter.is_some() && self.uses_device()" => "false";
    "a notification overtakes its own copy" in "route/in_place.rs":
        "if operation.counter.is_some() {" => "if false {";
    "a staged accumulate overtakes queued ones" in "route/in_place.rs":
        "if is_atomic {" => "if false {";
    "a stream does not wait for the post" in "epoch/streams/epochs.rs":
        "self.await_each(call, &near, stream::POSTS)?;" => "";
    "a stream does not wait for the completes" in "epoch/streams/epochs.rs":
        "self.await_each(call, &near, stream::COMPLETES)?;" => "";
    "a stream does not wait for its host job" in "epoch/streams/timeline.rs":
        "return self.await_next(own, stream::DONE);" => "return Ok(());";
    "a host job does not wait for its stream" in "epoch/streams/host_job.rs":
        "streams.words[stream::RELEASED].load(Acquire) == done" => "done == u64::MAX";
    "a call on one stream overtakes that on another" in "epoch/streams/timeline.rs":
        "if is_elsewhere &&" => "if false && is_elsewhere &&";
    "an unlock does not wait for a put on a stream" in "epoch/streams/timeline.rs":
        "if is_access {" => "if is_access && false {";
};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate lies in the repository")
}

impl Fault {
    fn path(&self, root: &Path) -> PathBuf {
        root.join("osc-ucx/proto/src").join(self.file)
    }

    fn planted_in(&self, source: &str) -> Result<String> {
        let found = source.matches(self.right).count();
        ensure!(
            found == 1,
            "the patch '{}' no longer applies: {} has {found} of `{}`",
            self.name,
            self.file,
            self.right
        );
        Ok(source.replace(self.right, self.wrong))
    }

    pub fn check_applies(&self) -> Result<()> {
        self.planted_in(&fs::read_to_string(self.path(repository()))?).map(drop)
    }
}

/// A workspace with copies of the crates that the simulator needs.
pub struct Copy(PathBuf);

impl Copy {
    /// Fails unless the unchanged source passes.
    pub fn new() -> Result<Self> {
        let root = repository().join("target/faults");
        for name in CRATES {
            if root.join(name).exists() {
                fs::remove_dir_all(root.join(name))?;
            }
            copy_tree(&repository().join(name), &root.join(name))?;
        }
        let manifest = fs::read_to_string(repository().join("Cargo.toml"))?;
        let (head, members) = manifest.split_once("members = [").context("the workspace lists no members")?;
        let (_, tail) = members.split_once(']').context("the list of members has no end")?;
        fs::write(root.join("Cargo.toml"), format!("{head}members = {CRATES:?}{tail}"))?;
        fs::copy(repository().join("Cargo.lock"), root.join("Cargo.lock"))?;
        let copy = Self(root);
        match copy.verdict(0)?.or(copy.verdict(FIRST_MIXED_SEED)?).or(copy.verdict(FIRST_DEVICE_SEED)?) {
            Some(complaint) => bail!("the unchanged source fails: {complaint}"),
            None => Ok(copy),
        }
    }

    /// What the simulator says of the fault, or None if it is not caught.
    pub fn try_fault(&self, fault: &Fault) -> Result<Option<String>> {
        let path = fault.path(&self.0);
        let source = fs::read_to_string(&path)?;
        fs::write(&path, fault.planted_in(&source)?)?;
        let verdict = self.verdict(fault.first_seed).with_context(|| format!("with the patch '{}'", fault.name));
        fs::write(&path, source)?;
        verdict
    }

    fn verdict(&self, first_seed: u64) -> Result<Option<String>> {
        let target = self.0.join("target");
        let build = Command::new(env!("CARGO"))
            .args(["build", "--quiet", "--bin", "osc-sim", "--profile", "quick"])
            // The model has to catch each fault, as a release build would show it.
            .args(["--config", "profile.quick.package.osc-proto.overflow-checks = false"])
            .env("CARGO_TARGET_DIR", &target)
            .current_dir(&self.0)
            .output()?;
        ensure!(build.status.success(), "the copy does not build:\n{}", String::from_utf8_lossy(&build.stderr));
        let (flood, schedules) = (["flood", "1"], ["run", SCHEDULES, &first_seed.to_string()].map(String::from));
        let schedules = schedules.each_ref().map(String::as_str);
        // Most faults show in the first few schedules, so the floods come last. They have no adapter.
        for arguments in [&schedules[..], &flood].into_iter().take(if first_seed == 0 { 2 } else { 1 }) {
            let run = Command::new(target.join("quick/osc-sim")).args(arguments).env("RUST_BACKTRACE", "0").output()?;
            if !run.status.success() {
                let log = String::from_utf8_lossy(&run.stderr);
                let mut complaints =
                    log.lines().zip(log.lines().skip(1)).filter(|(line, _)| line.contains("panicked at"));
                let (_, complaint) = complaints.next().with_context(|| format!("no verdict, but {}", run.status))?;
                let seed = complaints.last().and_then(|(_, line)| line.split_once(" breaks")).map(|found| found.0);
                return Ok(Some(format!("{}: {complaint}", seed.unwrap_or(arguments[0]))));
            }
        }
        Ok(None)
    }
}

/// Writes the files anew, so that Cargo sees them as changed.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if from.is_dir() { copy_tree(&from, &to)? } else { fs::write(to, fs::read(from)?)? }
    }
    Ok(())
}
