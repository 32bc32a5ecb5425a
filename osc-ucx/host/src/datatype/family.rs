//! The arithmetic of each named type. Sizes come from the host, since Fortran's depend on how it was built.

use std::ffi::CStr;

use osc_data::Element::{self, *};

#[derive(Clone, Copy)]
pub enum Family {
    Signed,
    Unsigned,
    Logical,
    Real,
    Complex,
    IntegerPair,
    RealPair,
    Opaque,
    Exactly(Element),
}

impl Family {
    /// The member of `size` bytes. A size with no arithmetic here can still be moved.
    pub fn element(self, size: usize) -> Option<Element> {
        const OPAQUE: &[Element] = &[Opaque8, Opaque16, Opaque32, Opaque64, Opaque128, Opaque256];
        let members: &[Element] = match &self {
            Self::Signed => &[I8, I16, I32, I64, I128],
            Self::Unsigned => &[U8, U16, U32, U64],
            Self::Logical => &[Bool8, Bool16, Bool32, Bool64, Bool128],
            Self::Real => &[F16, F32, F64, F128],
            Self::Complex => &[ComplexF16, ComplexF32, ComplexF64, ComplexF128],
            Self::IntegerPair => &[TwoInt, TwoLong],
            Self::RealPair => &[TwoFloat, TwoDouble],
            Self::Opaque => &[],
            Self::Exactly(element) => std::slice::from_ref(element),
        };
        members.iter().chain(OPAQUE).copied().find(|element| element.size() == size)
    }
}

/// The globals behind the handles, of every supported host.
#[rustfmt::skip]
pub const TYPES: &[(Family, &[&CStr])] = &[
    (Family::Signed, &[
        c"ompi_mpi_char", c"ompi_mpi_signed_char", c"ompi_mpi_short", c"ompi_mpi_int", c"ompi_mpi_long",
        c"ompi_mpi_long_long_int", c"ompi_mpi_int8_t", c"ompi_mpi_int16_t", c"ompi_mpi_int32_t", c"ompi_mpi_int64_t",
        c"ompi_mpi_aint", c"ompi_mpi_offset", c"ompi_mpi_count", c"ompi_mpi_integer", c"ompi_mpi_integer1",
        c"ompi_mpi_integer2", c"ompi_mpi_integer4", c"ompi_mpi_integer8", c"ompi_mpi_integer16",
    ]),
    (Family::Unsigned, &[
        c"ompi_mpi_byte", c"ompi_mpi_character", c"ompi_mpi_unsigned_char", c"ompi_mpi_unsigned_short",
        c"ompi_mpi_unsigned", c"ompi_mpi_unsigned_long", c"ompi_mpi_unsigned_long_long", c"ompi_mpi_uint8_t",
        c"ompi_mpi_uint16_t", c"ompi_mpi_uint32_t", c"ompi_mpi_uint64_t",
    ]),
    (Family::Logical, &[
        c"ompi_mpi_c_bool", c"ompi_mpi_cxx_bool", c"ompi_mpi_logical", c"ompi_mpi_logical1", c"ompi_mpi_logical2",
        c"ompi_mpi_logical4", c"ompi_mpi_logical8", c"ompi_mpi_logical16",
    ]),
    (Family::Real, &[
        c"ompi_mpi_short_float", c"ompi_mpi_float", c"ompi_mpi_double", c"ompi_mpi_real", c"ompi_mpi_dblprec",
        c"ompi_mpi_real2", c"ompi_mpi_real4", c"ompi_mpi_real8", c"ompi_mpi_real16",
    ]),
    (Family::Complex, &[
        c"ompi_mpi_c_short_float_complex", c"ompi_mpi_c_float_complex", c"ompi_mpi_c_double_complex",
        c"ompi_mpi_cxx_sfltcplex", c"ompi_mpi_cxx_cplex", c"ompi_mpi_cxx_dblcplex", c"ompi_mpi_cplex",
        c"ompi_mpi_dblcplex", c"ompi_mpi_complex4", c"ompi_mpi_complex8", c"ompi_mpi_complex16", c"ompi_mpi_complex32",
    ]),
    (Family::Exactly(LongDouble), &[c"ompi_mpi_long_double"]),
    (Family::Exactly(ComplexLongDouble), &[
        c"ompi_mpi_c_long_double_complex", c"ompi_mpi_cxx_ldblcplex", c"ompi_mpi_ldblcplex",
    ]),
    (Family::IntegerPair, &[c"ompi_mpi_2int", c"ompi_mpi_2integer"]),
    (Family::RealPair, &[c"ompi_mpi_2real", c"ompi_mpi_2dblprec"]),
    (Family::Exactly(ShortInt), &[c"ompi_mpi_short_int"]),
    (Family::Exactly(LongInt), &[c"ompi_mpi_long_int"]),
    (Family::Exactly(FloatInt), &[c"ompi_mpi_float_int"]),
    (Family::Exactly(DoubleInt), &[c"ompi_mpi_double_int"]),
    (Family::Exactly(LongDoubleInt), &[c"ompi_mpi_longdbl_int"]),
    (Family::Opaque, &[
        c"ompi_mpi_wchar", c"ompi_mpi_packed", c"ompi_mpi_2cplex", c"ompi_mpi_2dblcplex",
    ]),
];
