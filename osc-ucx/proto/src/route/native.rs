//! A target as its network adapter reaches it.

use super::origin::Origin;
use super::regions::TargetRegions;
use crate::memory::{Atomic, Backing, Block, NativeMemory, NativeRegions, NativeWords};
use crate::sync::{State, Words};
use crate::transport::NativeAccess;
use crate::{Error, Operation, Result};
use std::sync::Arc;

pub(super) struct NativeTarget {
    pub rank: u32,
    /// The window's address in the target.
    pub address: u64,
    pub access: NativeAccess,
    /// None for a dynamic window, where each region has its own.
    backing: Option<Backing>,
    regions: TargetRegions,
    /// The state region, if it is mapped too.
    mapped: Option<State>,
}

impl NativeTarget {
    pub fn open(origin: &Origin, rank: u32, backing: Backing, mapped: Option<State>) -> Result<Self> {
        let (address, access) = (origin.platform.part(rank).address, origin.platform.open_native(rank)?);
        let backing = (!origin.plan.is_dynamic()).then_some(backing);
        Ok(Self { rank, address, access, backing, regions: TargetRegions::new(rank, false), mapped })
    }

    /// The backing of the operation's target. On a dynamic window, an error unless all of it is attached.
    #[inline]
    pub fn check(&self, origin: &Origin, operation: &Operation) -> Result<Backing> {
        match (self.backing, &self.mapped) {
            (Some(backing), _) => Ok(backing),
            (None, Some(state)) => self.regions.check_mapped(origin, state, operation),
            (None, None) => self.regions.check(origin, &self.access.state, operation),
        }
    }
}

impl NativeRegions for NativeTarget {
    #[inline]
    fn whole(&self) -> Option<&dyn NativeMemory> {
        self.access.data.as_deref()
    }

    fn open(&self, block: Block) -> Result<(usize, Arc<dyn NativeMemory>)> {
        match &self.access.data {
            Some(memory) => Ok((block.bytes, memory.clone())),
            None => self.regions.open(block, &*self.access.peer),
        }
    }

    fn any(&self) -> &dyn NativeMemory {
        &*self.access.state.memory
    }
}

impl Words for NativeWords {
    type Error = Error;

    fn load(&self, word: usize) -> Result<u64> {
        self.atomic(word, Atomic::Add, 0)
    }

    fn store(&self, word: usize, value: u64) -> Result<()> {
        self.atomic(word, Atomic::Swap, value).map(drop)
    }

    fn add(&self, word: usize, amount: u64) -> Result<u64> {
        self.atomic(word, Atomic::Add, amount)
    }

    fn replace_if(&self, word: usize, expected: u64, value: u64) -> Result<bool> {
        Ok(self.atomic(word, Atomic::SwapIfEqual(expected), value)? == expected)
    }
}
