//! Which operations are defined on which elements.

use std::num::Wrapping;

use half::f16;

use super::kernel::{CommonSum, Kernel};
use super::operators::{self, Complex, Pair};
use super::wide::{LongDouble, Quad};
use crate::{Element, Op};

pub struct Definition {
    pub op: Op,
    pub element: Element,
    pub kernel: Kernel,
}

type Row = [Option<Definition>; Op::ALL.len()];

/// Indexed by the codes of the element and the operation.
pub static TABLE: [Row; Element::ALL.len()] = {
    let mut table = [const { [const { None }; Op::ALL.len()] }; Element::ALL.len()];
    let mut index = 0;
    while index < Element::ALL.len() * Op::ALL.len() {
        let (element, op) = (Element::ALL[index / Op::ALL.len()], Op::ALL[index % Op::ALL.len()]);
        if let Some(mut kernel) = kernel(op, element) {
            assert!(kernel.size == element.size());
            kernel.common_sum = match (op, element) {
                (Op::Sum, Element::I32 | Element::U32) => Some(CommonSum::Integer32),
                (Op::Sum, Element::I64 | Element::U64) => Some(CommonSum::Integer64),
                (Op::Sum, Element::F64) => Some(CommonSum::Double),
                _ => None,
            };
            table[element as usize][op as usize] = Some(Definition { op, element, kernel });
        }
        index += 1;
    }
    table
};

const fn kernel(op: Op, element: Element) -> Option<Kernel> {
    macro_rules! defined {
        ($($value:ty: $($op:ident)*),*) => {
            match op {
                $($(Op::$op => Some(Kernel::of::<operators::$op, $value>()),)*)*
                _ => None,
            }
        };
    }
    // Only ordering tells signed from unsigned, so the two share their other kernels.
    macro_rules! integer {
        ($ordered:ty, $bits:ty) => {
            defined!($ordered: Max Min, Wrapping<$bits>: Sum Prod, $bits: Land Lor Lxor Band Bor Bxor)
        };
    }
    if matches!(op, Op::Replace | Op::NoOp) {
        return Some(copying_kernel(op, element.size()));
    }
    use Element as E;
    match element {
        E::I8 => integer!(i8, u8),
        E::U8 => integer!(u8, u8),
        E::I16 => integer!(i16, u16),
        E::U16 => integer!(u16, u16),
        E::I32 => integer!(i32, u32),
        E::U32 => integer!(u32, u32),
        E::I64 => integer!(i64, u64),
        E::U64 => integer!(u64, u64),
        E::I128 => integer!(i128, u128),
        E::Bool8 => defined!(u8: Land Lor Lxor),
        E::Bool16 => defined!(u16: Land Lor Lxor),
        E::Bool32 => defined!(u32: Land Lor Lxor),
        E::Bool64 => defined!(u64: Land Lor Lxor),
        E::Bool128 => defined!(u128: Land Lor Lxor),
        E::F16 => defined!(f16: Sum Prod Max Min),
        E::F32 => defined!(f32: Sum Prod Max Min),
        E::F64 => defined!(f64: Sum Prod Max Min),
        E::F128 => defined!(Quad: Sum Prod Max Min),
        E::LongDouble => defined!(LongDouble: Sum Prod Max Min),
        E::ComplexF16 => defined!(Complex<f16>: Sum Prod),
        E::ComplexF32 => defined!(Complex<f32>: Sum Prod),
        E::ComplexF64 => defined!(Complex<f64>: Sum Prod),
        E::ComplexF128 => defined!(Complex<Quad>: Sum Prod),
        E::ComplexLongDouble => defined!(Complex<LongDouble>: Sum Prod),
        E::ShortInt => defined!(Pair<i16, i32>: MaxLoc MinLoc),
        E::TwoInt => defined!(Pair<i32, i32>: MaxLoc MinLoc),
        E::LongInt => defined!(Pair<i64, i32>: MaxLoc MinLoc),
        E::FloatInt => defined!(Pair<f32, i32>: MaxLoc MinLoc),
        E::DoubleInt => defined!(Pair<f64, i32>: MaxLoc MinLoc),
        E::LongDoubleInt => defined!(Pair<LongDouble, i32>: MaxLoc MinLoc),
        E::TwoLong => defined!(Pair<i64, i64>: MaxLoc MinLoc),
        E::TwoFloat => defined!(Pair<f32, f32>: MaxLoc MinLoc),
        E::TwoDouble => defined!(Pair<f64, f64>: MaxLoc MinLoc),
        E::Opaque8 | E::Opaque16 | E::Opaque32 | E::Opaque64 | E::Opaque128 | E::Opaque256 => None,
    }
}

/// `Replace` and `NoOp` need only the size.
const fn copying_kernel(op: Op, size: usize) -> Kernel {
    macro_rules! by_size {
        ($($size:literal)*) => {
            match (op, size) {
                $((Op::Replace, $size) => Kernel::replace::<$size>(), (_, $size) => Kernel::no_op::<$size>(),)*
                _ => panic!("an element has a size with no kernel"),
            }
        };
    }
    by_size!(1 2 4 6 8 12 16 20 32)
}
