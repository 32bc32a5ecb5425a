//! The far side of an operation.

use std::marker::PhantomData;

use mpi::datatype::Datatype;
use mpi::ffi::MPI_Datatype;
use mpi::{Address, Count, Rank};

use crate::Counter;

/// Where an operation acts, and which counter of that rank it moves.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub(crate) rank: Rank,
    pub(crate) displacement: Address,
    pub(crate) counter: Counter,
    layout: Option<(i64, MPI_Datatype)>,
    datatype: PhantomData<&'a ()>,
}

impl Target<'_> {
    /// The data lies there as it does in the local buffer: the result's, if the call has one.
    pub fn new(rank: Rank, displacement: Address, counter: Counter) -> Self {
        Self { rank, displacement, counter, layout: None, datatype: PhantomData }
    }

    /// The data lies there as `count` of `datatype`.
    pub fn with_layout<'a>(self, count: Count, datatype: &'a impl Datatype) -> Target<'a> {
        let Self { rank, displacement, counter, .. } = self;
        Target { rank, displacement, counter, layout: Some((count.into(), datatype.as_raw())), datatype: PhantomData }
    }

    pub(crate) fn layout_or(&self, count: i64, datatype: MPI_Datatype) -> (i64, MPI_Datatype) {
        self.layout.unwrap_or((count, datatype))
    }
}
