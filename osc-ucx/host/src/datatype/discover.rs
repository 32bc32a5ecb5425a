//! Finds the predefined datatypes and operations that this host has, by the names of their symbols.

use std::ffi::CStr;
use std::sync::Once;

use ffi_headers::mpi::MPI_Datatype;
use osc_data::Op;

use super::family::{Family, TYPES};
use super::named::{self, DENSE, OPERATION, PADDED};
use super::query::{Datatype, Type};

const OPS: [(&CStr, Op); Op::ALL.len()] = [
    (c"ompi_mpi_op_sum", Op::Sum),
    (c"ompi_mpi_op_prod", Op::Prod),
    (c"ompi_mpi_op_max", Op::Max),
    (c"ompi_mpi_op_min", Op::Min),
    (c"ompi_mpi_op_land", Op::Land),
    (c"ompi_mpi_op_lor", Op::Lor),
    (c"ompi_mpi_op_lxor", Op::Lxor),
    (c"ompi_mpi_op_band", Op::Band),
    (c"ompi_mpi_op_bor", Op::Bor),
    (c"ompi_mpi_op_bxor", Op::Bxor),
    (c"ompi_mpi_op_maxloc", Op::MaxLoc),
    (c"ompi_mpi_op_minloc", Op::MinLoc),
    (c"ompi_mpi_op_replace", Op::Replace),
    (c"ompi_mpi_op_no_op", Op::NoOp),
];

pub(super) fn init() {
    static FILLED: Once = Once::new();
    FILLED.call_once(|| {
        let types =
            TYPES.iter().flat_map(|&(family, names)| names.iter().filter_map(move |name| named_type(name, family)));
        let ops = OPS.iter().filter_map(|(name, op)| Some((symbol(name)?.addr() as u64, OPERATION + op.code())));
        named::fill(types.chain(ops).collect());
    });
}

fn symbol(name: &CStr) -> Option<*mut libc::c_void> {
    Some(crate::library::symbol(name)).filter(|address| !address.is_null())
}

/// `None` for a type that this host lacks, or was built without.
fn named_type(name: &CStr, family: Family) -> Option<(u64, u8)> {
    let handle: MPI_Datatype = symbol(name)?.cast();
    // SAFETY: the symbol is that of a predefined datatype, which is never freed.
    let datatype = Type::new(unsafe { Datatype::from_raw(handle) })?;
    let element = family.element(datatype.size().ok()?)?;
    let class = if element.extent() == element.size() { DENSE } else { PADDED };
    (datatype.bounds().ok()? == (0, element.extent() as i64)).then_some((handle.addr() as u64, class + element.code()))
}
