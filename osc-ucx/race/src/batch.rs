//! Accesses on their way to their owner.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::access::{Access, Blocks, Kind, Source, hash_of};
use crate::clock::{Clock, Moment, Stamp};

#[derive(Debug, Deserialize, Serialize)]
struct Record {
    source: usize,
    heard: usize,
    start: Stamp,
    end: Stamp,
    kind: Kind,
    blocks: Blocks,
}

/// Accesses in the order of their completion. Sources and clocks that they share are there once.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Batch {
    sources: Vec<Arc<Source>>,
    clocks: Vec<Arc<Clock>>,
    records: Vec<Record>,
    #[serde(skip)]
    source_numbers: FxHashMap<u64, usize>,
}

impl Batch {
    pub(crate) fn push(&mut self, Access { source, kind, blocks, start, end }: Access) {
        let source = *self.source_numbers.entry(hash_of(&source)).or_insert_with(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        if self.clocks.last().is_none_or(|last| !Arc::ptr_eq(last, &start.heard)) {
            self.clocks.push(start.heard);
        }
        self.records.push(Record { source, heard: self.clocks.len() - 1, start: start.own, end, kind, blocks });
    }

    pub(crate) fn into_accesses(self) -> impl Iterator<Item = Access> {
        self.records.into_iter().map(move |Record { source, heard, start, end, kind, blocks }| {
            let start = Moment { heard: self.clocks[heard].clone(), own: start };
            Access { source: self.sources[source].clone(), kind, blocks, start, end }
        })
    }
}
