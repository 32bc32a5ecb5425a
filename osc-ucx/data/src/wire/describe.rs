//! Writes the wire form, within a budget.

use std::ops::ControlFlow;

use super::token::Token;
use crate::Layout;
use crate::layout::Items;

/// The least budget for a description: it holds any one element, however that is split.
pub const MIN_DESCRIPTION: usize = 1024;

impl Layout {
    /// Appends to `out` at most `max_description` bytes that describe the packed bytes of `count` items from `from` on,
    /// and returns how many of those they cover: a multiple of `granule`, and at most `max_bytes`.
    ///
    /// That is 0 only if less than a granule is left or allowed, given a granule no larger than an element and a
    /// budget of at least [`MIN_DESCRIPTION`].
    ///
    /// # Panics
    /// As [`slice`](Self::slice) does, or if `granule` is 0.
    pub fn describe(
        &self,
        count: usize,
        from: usize,
        max_bytes: usize,
        granule: usize,
        max_description: usize,
        out: &mut Vec<u8>,
    ) -> usize {
        let start = out.len();
        let mut wanted = self.size().saturating_mul(count).saturating_sub(from).min(max_bytes) / granule * granule;
        loop {
            let mut writer = Writer { limit: start.saturating_add(max_description), out, previous: 0, covered: 0 };
            let whole = self.slice(count, from, wanted).pieces(&mut |items| writer.some_of(items)).is_continue();
            let covered = writer.covered;
            if whole || covered.is_multiple_of(granule) {
                return covered;
            }
            // The budget ran out inside an element: end before it.
            out.truncate(start);
            wanted = covered / granule * granule;
        }
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The length that `out` may reach.
    limit: usize,
    previous: i64,
    covered: usize,
}

impl Writer<'_> {
    /// Writes as much of `items` as fits, and breaks unless that is all.
    fn some_of(&mut self, items: Items<'_>) -> ControlFlow<()> {
        let Items { run, inner } = items;
        if inner.is_empty() || run.count > 1 {
            let before = (self.out.len(), self.previous);
            if self.all_of(items) {
                self.covered += run.len * run.count;
                return ControlFlow::Continue(());
            }
            self.out.truncate(before.0);
            self.previous = before.1;
        }
        // One item needs no loop, and a loop that is too long still yields the start of its first item.
        inner.iter().try_for_each(|part| self.some_of(Items::of(part, run.offset)))?;
        if run.count == 1 && !inner.is_empty() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    /// Writes `items`, but gives up once past the limit.
    #[inline(always)]
    fn all_of(&mut self, items: Items<'_>) -> bool {
        if items.inner.is_empty() { self.write(Token::Blocks(items.run)) } else { self.all_of_nested(items) }
    }

    fn all_of_nested(&mut self, Items { run, inner }: Items<'_>) -> bool {
        if run.count == 1 {
            return inner.iter().all(|part| self.all_of(Items::of(part, run.offset)));
        }
        let opened = self.write(Token::Loop(run));
        self.previous = 0;
        let fits = opened && inner.iter().all(|part| self.all_of(Items::of(part, 0))) && self.write(Token::End);
        self.previous = run.offset;
        fits
    }

    #[inline(always)]
    fn write(&mut self, token: Token) -> bool {
        token.write(&mut self.previous, self.out);
        self.out.len() <= self.limit
    }
}
