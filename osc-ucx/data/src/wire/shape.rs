//! Checks and walks a description that came from another process.

use std::ops::Range;

use super::token::Token;
use crate::run::{batch_of, grain_of, hull};
use crate::{MAX_BYTES, Packed, Run, Runs};

/// Every loop at least doubles the size, so no valid description nests deeper.
const MAX_LOOPS: u32 = MAX_BYTES.ilog2();

/// Why a description from another process is refused.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum ShapeError {
    /// It is cut short, or breaks the format.
    #[error("the layout description is cut short or malformed")]
    Malformed,
    /// It is larger than [`MAX_BYTES`], or an offset overflows.
    #[error("a size or an offset in the layout description overflows")]
    Overflow,
}

/// A valid description. Its span is exact: the first and the last byte of it are touched.
#[derive(Clone, Debug)]
pub struct Shape<'a> {
    description: &'a [u8],
    bytes: usize,
    span: Range<i64>,
    /// The lengths of all blocks, or-ed together.
    lengths: usize,
}

impl<'a> Shape<'a> {
    /// Checks all of `description`, in one pass.
    ///
    /// No block is empty and every loop repeats, so a walk takes time in proportion to the bytes that it visits.
    #[inline]
    pub fn parse(description: &'a [u8]) -> Result<Self, ShapeError> {
        let mut lengths = 0;
        let (bytes, span) = measure_body(&mut &*description, 0, &mut lengths)?;
        Ok(Self { description, bytes, span, lengths })
    }
}

/// Consumes the body of a loop, or everything at depth 0, and returns its size and span.
fn measure_body(rest: &mut &[u8], depth: u32, lengths: &mut usize) -> Result<(usize, Range<i64>), ShapeError> {
    let (mut bytes, mut span, mut previous) = (0usize, None, 0);
    while depth != 0 || !rest.is_empty() {
        let (run, item_span) = match Token::read(&mut previous, rest) {
            Some(Token::Blocks(run)) if run.len != 0 && run.count != 0 => (run, 0..run.len as i64),
            Some(Token::Loop(run)) if run.count > 1 && depth < MAX_LOOPS => {
                match measure_body(rest, depth + 1, lengths)? {
                    (item_bytes, item_span) if item_bytes == run.len => (run, item_span),
                    _ => return Err(ShapeError::Malformed),
                }
            }
            Some(Token::End) if depth != 0 && bytes != 0 => break,
            _ => return Err(ShapeError::Malformed),
        };
        *lengths |= run.len;
        let total = run.len.checked_mul(run.count).and_then(|more| bytes.checked_add(more));
        bytes = total.filter(|&total| total <= MAX_BYTES).ok_or(ShapeError::Overflow)?;
        span = Some(hull(span, run.span_of_items(item_span).ok_or(ShapeError::Overflow)?));
    }
    Ok((bytes, span.unwrap_or(0..0)))
}

/// Walks one body for each of `items`, and returns what follows it.
fn walk_body<'a, const ORDERED: bool>(
    mut rest: &'a [u8],
    items: Run,
    mut packed: usize,
    f: &mut impl FnMut(Run, Packed),
) -> &'a [u8] {
    let mut previous = 0;
    loop {
        let run = match Token::read(&mut previous, &mut rest) {
            Some(Token::Blocks(run)) => {
                items.for_each_member(run, packed, f);
                run
            }
            Some(Token::Loop(run)) => {
                let (body, size) = (rest, if ORDERED { 1 } else { batch_of(run.len) });
                for (item, before) in items.batches(1) {
                    for (batch, skipped) in run.shifted(item.offset).batches(size) {
                        rest = walk_body::<ORDERED>(body, batch, packed + before + skipped, f);
                    }
                }
                run
            }
            Some(Token::End) | None => return rest,
        };
        packed += run.len * run.count;
    }
}

// SAFETY: `Shape::parse` has measured the very tokens that `walk_body` reads.
unsafe impl Runs for Shape<'_> {
    #[inline]
    fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn span(&self) -> Range<i64> {
        self.span.clone()
    }

    #[inline]
    fn for_each(&self, mut f: impl FnMut(Run)) {
        walk_body::<true>(self.description, Run::block(0, self.bytes), 0, &mut |run, _| f(run));
    }

    #[inline]
    fn for_each_placed(&self, mut f: impl FnMut(Run, Packed)) {
        walk_body::<false>(self.description, Run::block(0, self.bytes), 0, &mut f);
    }

    #[inline]
    fn grain(&self) -> usize {
        grain_of(self.lengths)
    }
}
