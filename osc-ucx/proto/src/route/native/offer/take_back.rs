//! Applies batches at the origin, to an image of the target's memory: an offer that has had no answer in time, and a
//! batch that was not worth offering.

use super::batch::Batch;
use super::line::Line;
use crate::Result;
use crate::format::record::Record;
use crate::format::{Fault, Records};
use crate::memory::{Checked, Scratch};
use crate::route::native::image::{Blocks, Image, blocks_of};
use crate::route::native::remote_lock::{CpuBackoff, Hold};
use crate::route::native::target::NativeTarget;
use crate::route::origin::Origin;
use crate::sync::State;
use crate::sync::word::peer::{DONE, DONE_SHIFT, RESULT_WORDS, RESULTS};
use osc_data::Run;
use smallvec::SmallVec;
use zerocopy::IntoBytes;

/// A batch that was offered, and has had no answer.
#[derive(Clone, Copy)]
pub(super) struct Unanswered<'a> {
    pub batch: &'a Batch,
    pub number: u64,
    pub line: &'a Line,
}

type Decoded<'a> = SmallVec<[(Record<'a>, Blocks); 1]>;

fn decode<'a>(target: &NativeTarget, batch: &'a Batch) -> Decoded<'a> {
    let mut records = Records(&batch.records, &[]);
    let with_blocks = |record: Record<'a>| {
        let at = target.address.wrapping_add(record.offset);
        let blocks = match &record.shape {
            Some(shape) => blocks_of(at, shape),
            None => blocks_of(at, &Run::block(0, record.bytes)),
        };
        (record, blocks)
    };
    std::iter::from_fn(|| records.decode()).filter(|record| record.bytes != 0).map(with_blocks).collect()
}

fn apply_to(image: &mut Image, batch: &Batch, decoded: &Decoded) -> Result<()> {
    let mut results = SmallVec::<[u8; 16]>::from_elem(0, batch.result_bytes);
    let mut filled = 0;
    for (record, blocks) in decoded {
        let result = &mut results[filled..][..record.action.result_bytes(record.bytes)];
        filled += result.len();
        let perform = |packed: &mut [u8]| record.perform(&Checked::of_slice(packed), result);
        image.change(blocks, record.action, perform)?;
    }
    batch.deliver(&results);
    Ok(())
}

/// Applies the offer, unless the target has, and then `open`. Returns false, with nothing done, if the answer has come.
pub(super) async fn apply_batches(
    origin: &Origin,
    target: &NativeTarget,
    backoff: &mut CpuBackoff,
    offer: Option<Unanswered<'_>>,
    open: &Batch,
) -> Result<bool> {
    // Even in an exclusive epoch, only the lock keeps the target from applying the offer later.
    if offer.is_none() && !open.needs_lock {
        return apply_under(origin, target, None, None, open).await.and(target.land_puts().await).map(|()| true);
    }
    let is_answered = || offer.is_some_and(|offer| offer.line.is_answered());
    let Some(mut hold) = Hold::take_unless(origin, target, backoff, is_answered).await? else { return Ok(false) };
    let is_ours = offer.is_none_or(|offer| offer.line.abandon());
    let applied = if is_ours { apply_under(origin, target, Some(&mut hold), offer, open).await } else { Ok(()) };
    hold.release().await.and(applied).map(|()| is_ours)
}

async fn apply_under(
    origin: &Origin,
    target: &NativeTarget,
    mut hold: Option<&mut Hold<'_>>,
    offer: Option<Unanswered<'_>>,
    open: &Batch,
) -> Result<()> {
    let first = State::first_word_of_peer(origin.inbox.ranks as usize, origin.rank() as usize);
    let mut kept = [0; RESULTS + RESULT_WORDS];
    let wanted = if offer.is_some() { kept.len() } else { 0 };
    let is_applied = |kept: &[u64]| offer.is_some_and(|offer| kept[DONE] >> DONE_SHIFT >= offer.number);
    let is_left = |kept: &[u64]| offer.filter(|offer| !is_applied(kept) || !offer.batch.keeps_results());
    // A target that has applied the offer may have detached its memory since, so `DONE` is read before any data.
    if let Some(hold) = hold.as_mut().filter(|_| offer.is_some() && origin.plan.is_dynamic()) {
        hold.get(None, first, &mut kept).await?;
    }
    let earlier = is_left(&kept).map_or_else(Decoded::new, |offer| decode(target, offer.batch));
    let later = decode(target, open);
    let records = || earlier.iter().chain(&later);
    let blocks = records().flat_map(|(_, blocks)| blocks.iter().copied()).collect();
    let reads = records().any(|(record, _)| record.action.reads());
    let mut room = Scratch::take();
    let mut image = Image::new(target, blocks, reads, origin.wire().tuning().native_block_bytes, &mut room);
    match hold {
        Some(hold) => hold.get(Some(&mut image), first, &mut kept[..wanted]).await,
        None => target.trip(|trip| image.get(trip)).await,
    }?;
    let mut code = Fault::NONE;
    match (is_left(&kept), offer) {
        (Some(offer), _) => apply_to(&mut image, offer.batch, &earlier)?,
        (None, Some(offer)) => {
            code = (kept[DONE] % (1 << DONE_SHIFT)) as u32;
            _ = code == Fault::NONE && offer.batch.deliver(kept[RESULTS..].as_bytes());
        }
        (None, None) => {}
    }
    apply_to(&mut image, open, &later)?;
    let done = offer.filter(|_| !is_applied(&kept)).map(|offer| offer.number << DONE_SHIFT);
    target
        .trip(|trip| {
            image.put(trip)?;
            done.as_ref().map_or(Ok(()), |done| trip.put_word(first + DONE, done))
        })
        .await?;
    let taken_back = offer.filter(|_| done.is_some()).map_or(&[][..], |offer| &offer.batch.counters);
    if !taken_back.is_empty() || !open.counters.is_empty() {
        target.land_puts().await?;
        let added = taken_back.iter().chain(&open.counters).try_for_each(|&counter| target.start_add(counter, 1));
        target.access.state.settle().await.and(added)?;
    }
    if code == Fault::NONE { Ok(()) } else { Err(Fault::of(code).into_error(target.rank)) }
}
