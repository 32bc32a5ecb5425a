//! Predefined types and operations, against `MPI_Reduce_local`.

use std::ptr::null_mut;

use ffi_headers::mpi::{self, MPI_Datatype};
use ompi_host::datatype::{self, DatatypeError};
use osc_data::Element::{self, *};
use osc_data::{Op, Reduction};

use crate::host::{self, create, handle};

/// What each type is on a 64-bit host whose Fortran has the usual default kinds.
const TYPES: &[(Element, &str)] = &[
    (I8, "char signed_char int8_t integer1"),
    (U8, "unsigned_char uint8_t byte character"),
    (I16, "short int16_t integer2"),
    (U16, "unsigned_short uint16_t"),
    (I32, "int int32_t integer integer4"),
    (U32, "unsigned uint32_t"),
    (I64, "long long_long_int int64_t integer8 aint count offset"),
    (U64, "unsigned_long unsigned_long_long uint64_t"),
    (I128, "integer16"),
    (Bool8, "c_bool cxx_bool logical1"),
    (Bool16, "logical2"),
    (Bool32, "logical logical4"),
    (Bool64, "logical8"),
    (F16, "short_float real2"),
    (F32, "float real real4"),
    (F64, "double dblprec real8"),
    (F128, "real16"),
    (LongDouble, "long_double"),
    (ComplexF16, "c_short_float_complex cxx_sfltcplex"),
    (ComplexF32, "c_float_complex cxx_cplex cplex complex8"),
    (ComplexF64, "c_double_complex cxx_dblcplex dblcplex complex16"),
    (ComplexF128, "complex32"),
    (ComplexLongDouble, "c_long_double_complex cxx_ldblcplex ldblcplex"),
    (ShortInt, "short_int"),
    (TwoInt, "2int 2integer"),
    (LongInt, "long_int"),
    (FloatInt, "float_int"),
    (DoubleInt, "double_int"),
    (LongDoubleInt, "longdbl_int"),
    (TwoFloat, "2real"),
    (TwoDouble, "2dblprec"),
    (Opaque8, "packed"),
    (Opaque32, "wchar"),
    (Opaque128, "2cplex"),
    (Opaque256, "2dblcplex"),
];

/// The types that this host has.
fn named_types() -> impl Iterator<Item = (&'static str, MPI_Datatype, Element)> {
    let all =
        TYPES.iter().flat_map(|&(element, names)| names.split(' ').map(move |name| (name, handle(name), element)));
    all.filter(|&(_, datatype, _): &(_, MPI_Datatype, _)| !datatype.is_null() && host::size(datatype) != 0)
}

pub fn every_named_type_has_its_element() {
    assert!(named_types().count() >= 60);
    for (name, datatype, element) in named_types() {
        assert_eq!(host::predefined(datatype), Some(element), "{name}");
        assert_eq!(datatype::dense(datatype), (element.size() == element.extent()).then_some(element), "{name}");
        host::assert_packs_alike(datatype, 3);
    }
}

/// Whether the host refuses, or computes something other than what MPI defines.
fn host_differs(name: &str, element: Element, op: Op) -> bool {
    matches!(op, Op::Replace | Op::NoOp)
        // It takes binary128 for `long double`, offsets for unsigned, and (4.1) `unsigned long` for signed.
        || matches!(element, F128 | ComplexF128)
        || matches!(name, "offset" | "unsigned_long") && matches!(op, Op::Max | Op::Min)
        || name.starts_with("integer") && matches!(op, Op::Land | Op::Lor | Op::Lxor)
        // It rounds once where we round each step.
        || (element, op) == (ComplexF16, Op::Prod)
}

/// Eight elements' worth of memory. Few distinct values, so that zeros and ties occur; none is a NaN in any format.
fn operand(element: Element, seed: usize) -> Vec<u8> {
    let x87 = host::is_x87(element);
    let byte = |at: usize| {
        let choice = (at / element.extent().div_ceil(2) + 1).pow(2).wrapping_mul(seed) / 7 % 4;
        match (element, at % 16) {
            (Bool8, _) => choice as u8 & 1,
            (_, 7) if x87 => 0x80,
            (_, 9) if x87 => 0x3f,
            (_, 10..) if x87 => 0,
            _ => [0, 0x3d, 0x41, 0xbe][choice],
        }
    };
    (0..8 * element.extent()).map(byte).collect()
}

pub fn reductions_match_the_host() {
    for op in Op::ALL {
        let op_handle = handle(&format!("op_{op:?}").to_lowercase().replace("noop", "no_op"));
        assert_eq!(datatype::op(op_handle), Some(op));
        for (name, datatype, element) in named_types().filter(|&(name, _, element)| !host_differs(name, element, op)) {
            let Some(reduction) = Reduction::new(op, element) else { continue };
            let layout = host::layout(datatype).unwrap();
            let slice = layout.slice(8, 0, 8 * element.size());
            let packed = |memory: &[u8]| {
                let mut packed = vec![0; 8 * element.size()];
                // SAFETY: both hold eight elements.
                unsafe { osc_data::gather(memory.as_ptr(), &slice, packed.as_mut_ptr()) };
                packed
            };
            for seed in 1..30 {
                let (source, mut ours) = (operand(element, seed), operand(element, seed + 11));
                let mut theirs = ours.clone();
                // SAFETY: every buffer holds eight elements.
                unsafe {
                    osc_data::reduce(ours.as_mut_ptr(), &slice, reduction, packed(&source).as_ptr(), null_mut());
                    mpi::PMPI_Reduce_local(source.as_ptr().cast(), theirs.as_mut_ptr().cast(), 8, datatype, op_handle);
                }
                assert_eq!(packed(&ours), packed(&theirs), "{op:?} on {name}");
            }
        }
    }
}

pub fn fortran_kinds_are_predefined() {
    for (datatype, element) in [
        (create!(PMPI_Type_create_f90_integer(2)), I8),
        (create!(PMPI_Type_create_f90_integer(9)), I32),
        (create!(PMPI_Type_create_f90_integer(18)), I64),
        (create!(PMPI_Type_create_f90_real(6, mpi::MPI_UNDEFINED)), F32),
        (create!(PMPI_Type_create_f90_real(15, 300)), F64),
        (create!(PMPI_Type_create_f90_real(18, mpi::MPI_UNDEFINED)), LongDouble),
        (create!(PMPI_Type_create_f90_complex(15, mpi::MPI_UNDEFINED)), ComplexF64),
    ] {
        assert_eq!(host::predefined(datatype), Some(element));
        let vector = create!(PMPI_Type_vector(3, 2, 5, datatype));
        assert_eq!(host::layout(vector).unwrap().element(), Some(element));
        host::assert_packs_alike(vector, 2);
        host::free(vector);
    }
}

pub fn other_handles_are_not_predefined() {
    let duplicate = create!(PMPI_Type_dup(handle("int")));
    for other in [null_mut(), handle("datatype_null"), handle("lb"), duplicate] {
        assert_eq!((datatype::dense(other), host::predefined(other)), (None, None));
    }
    for other in [null_mut(), handle("op_null"), handle("int")] {
        assert_eq!(datatype::op(other), None);
    }
    assert_eq!(datatype::dense(handle("op_sum")), None);
    for null in [null_mut(), handle("datatype_null")] {
        assert_eq!(host::layout(null).unwrap_err(), DatatypeError::Null);
    }
    host::free(duplicate);
}
