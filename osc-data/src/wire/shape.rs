//! Checks and walks a description that came from another process.

use std::ops::Range;

use super::token::Token;
use crate::run::hull;
use crate::{MAX_BYTES, Run, Runs};

/// Every loop at least doubles the size, so no valid description nests deeper.
const MAX_LOOPS: u32 = MAX_BYTES.ilog2();

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum ShapeError {
    #[error("the layout description is cut short or malformed")]
    Malformed,
    #[error("a size or an offset in the layout description overflows")]
    Overflow,
}

/// A valid description. Its span is exact: the first and the last byte of it are touched.
#[derive(Clone, Debug)]
pub struct Shape<'a> {
    description: &'a [u8],
    bytes: usize,
    span: Range<i64>,
}

impl<'a> Shape<'a> {
    /// Checks all of `description`, in one pass.
    ///
    /// No block is empty and every loop repeats, so a walk takes time in proportion to the bytes that it visits.
    #[inline]
    pub fn parse(description: &'a [u8]) -> Result<Self, ShapeError> {
        let (bytes, span) = measure_body(&mut &*description, 0)?;
        Ok(Self { description, bytes, span })
    }
}

/// Consumes the body of a loop, or everything at depth 0, and returns its size and span.
fn measure_body(rest: &mut &[u8], depth: u32) -> Result<(usize, Range<i64>), ShapeError> {
    let (mut bytes, mut span, mut previous) = (0usize, None, 0);
    while depth != 0 || !rest.is_empty() {
        let (run, (item_bytes, item_span)) = match Token::read(&mut previous, rest) {
            Some(Token::Blocks(run)) if run.len != 0 && run.count != 0 => (run, (run.len, 0..run.len as i64)),
            Some(Token::Loop(run)) if run.count > 1 && depth < MAX_LOOPS => (run, measure_body(rest, depth + 1)?),
            Some(Token::End) if depth != 0 && bytes != 0 => break,
            _ => return Err(ShapeError::Malformed),
        };
        let total = item_bytes.checked_mul(run.count).and_then(|more| bytes.checked_add(more));
        bytes = total.filter(|&total| total <= MAX_BYTES).ok_or(ShapeError::Overflow)?;
        span = Some(hull(span, run.sweep(item_span).ok_or(ShapeError::Overflow)?));
    }
    Ok((bytes, span.unwrap_or(0..0)))
}

/// Walks one body from `origin`, and returns what follows it.
fn walk_body<'a>(mut rest: &'a [u8], origin: i64, f: &mut impl FnMut(Run)) -> &'a [u8] {
    let mut previous = origin;
    loop {
        match Token::read(&mut previous, &mut rest) {
            Some(Token::Blocks(run)) => f(run),
            Some(Token::Loop(run)) => {
                let body = rest;
                (0..run.count).for_each(|index| rest = walk_body(body, run.offset_of(index), f));
            }
            Some(Token::End) | None => return rest,
        }
    }
}

impl Runs for Shape<'_> {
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
        walk_body(self.description, 0, &mut f);
    }
}
