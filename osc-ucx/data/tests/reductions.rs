//! The kernels against plain arithmetic, and the vector loops against one element at a time.
#![allow(unsafe_code)]

mod model;

use model::{elements, noise};
use osc_data::{Element, Op, Reduction};
use proptest::prelude::*;

fn applied(op: Op, element: Element, target: &[u8], source: &[u8]) -> Vec<u8> {
    assert_eq!(target.len(), source.len());
    let mut target = target.to_vec();
    // SAFETY: both have this length.
    unsafe { Reduction::new(op, element).unwrap().apply(target.as_mut_ptr(), source.as_ptr(), source.len()) };
    target
}

fn integer(bytes: &[u8], signed: bool) -> i128 {
    let mut wide = [if signed && bytes[bytes.len() - 1] >= 0x80 { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide)
}

proptest! {
    #[test]
    fn integers_wrap_and_compare_by_their_sign(seed: u64, zero in 0..4usize) {
        for element in Element::ALL.into_iter().filter(|element| element.is_integer()) {
            let size = element.size();
            let mut operands = [noise(seed, size), noise(!seed, size)];
            operands.get_mut(zero).into_iter().for_each(|operand| operand.fill(0));
            let [a, b] = operands.each_ref().map(|bytes| integer(bytes, format!("{element:?}").starts_with('I')));
            for (op, expected) in [
                (Op::Sum, a.wrapping_add(b)),
                (Op::Prod, a.wrapping_mul(b)),
                (Op::Max, a.max(b)),
                (Op::Min, a.min(b)),
                (Op::Land, (a != 0 && b != 0).into()),
                (Op::Lor, (a != 0 || b != 0).into()),
                (Op::Lxor, ((a != 0) != (b != 0)).into()),
                (Op::Band, a & b),
                (Op::Bor, a | b),
                (Op::Bxor, a ^ b),
                (Op::Replace, b),
                (Op::NoOp, a),
            ] {
                prop_assert_eq!(applied(op, element, &operands[0], &operands[1]), &expected.to_le_bytes()[..size]);
            }
        }
    }

    #[test]
    fn arrays_match_single_elements(
        element in elements(),
        count in prop_oneof![0..70usize, 100..1100usize],
        skew in 0..8usize,
        in_place: bool,
        seed: u64,
    ) {
        let (size, bytes) = (element.size(), element.size() * count);
        // Without its top exponent bit no float is a NaN, whose payload could depend on the instructions.
        let finite = |seed| noise(seed, skew + bytes + 8).into_iter().map(|byte| byte & 0xbf).collect::<Vec<_>>();
        let (before, source) = (finite(seed), finite(!seed));
        for reduction in Op::ALL.into_iter().filter_map(|op| Reduction::new(op, element)) {
            let mut expected = before.clone();
            for at in (skew..skew + bytes).step_by(size) {
                let one = applied(reduction.op(), element, &before[at..][..size], &source[at..][..size]);
                expected[at..][..size].copy_from_slice(&one);
            }
            let (mut plain, mut fetched, mut result) = (before.clone(), before.clone(), source.clone());
            // SAFETY: every buffer holds `bytes` after `skew`.
            unsafe {
                reduction.apply(plain.as_mut_ptr().add(skew), source.as_ptr().add(skew), bytes);
                let result = result.as_mut_ptr().add(skew);
                let source = if in_place { result } else { source.as_ptr().add(skew) };
                reduction.fetch_apply(fetched.as_mut_ptr().add(skew), source, result, bytes);
            }
            prop_assert!(plain == expected && fetched == expected, "{:?}", reduction);
            prop_assert_eq!(result, [&source[..skew], &before[skew..][..bytes], &source[skew + bytes..]].concat());
        }
    }
}

#[test]
fn every_ieee_format_computes_in_its_own_precision() {
    let encode = |element, value: f64| match element {
        Element::F16 => half::f16::from_f64(value).to_le_bytes().to_vec(),
        Element::F32 => (value as f32).to_le_bytes().to_vec(),
        Element::F64 => value.to_le_bytes().to_vec(),
        _ => {
            let (sign, rest) = (u128::from(value.to_bits() >> 63), u128::from(value.abs().to_bits()));
            (sign << 127 | ((rest << 60) + ((16383 - 1023) << 112))).to_le_bytes().to_vec()
        }
    };
    use Element::*;
    for (real, complex) in [(F16, ComplexF16), (F32, ComplexF32), (F64, ComplexF64), (F128, ComplexF128)] {
        let of = |values: &[f64]| values.iter().flat_map(|&value| encode(real, value)).collect::<Vec<_>>();
        for (op, expected) in [(Op::Sum, -2.5), (Op::Prod, -6.0), (Op::Max, 1.5), (Op::Min, -4.0)] {
            assert_eq!(applied(op, real, &of(&[1.5]), &of(&[-4.0])), of(&[expected]), "{op:?} on {real:?}");
        }
        assert_eq!(applied(Op::Sum, complex, &of(&[1.0, 2.0]), &of(&[3.0, 4.0])), of(&[4.0, 6.0]));
        assert_eq!(applied(Op::Prod, complex, &of(&[1.0, 2.0]), &of(&[3.0, 4.0])), of(&[-5.0, 10.0]));
    }
    let mut one_and_last_bit = encode(F128, 1.0);
    one_and_last_bit[0] = 1;
    assert_eq!(applied(Op::Sum, F128, &encode(F128, 1.0), &encode(F128, 0.5f64.powi(112))), one_and_last_bit);
}

#[test]
fn a_tie_keeps_the_lower_index() {
    let pair = |value: f64, index: i32| [&value.to_le_bytes()[..], &index.to_le_bytes()].concat();
    for op in [Op::MaxLoc, Op::MinLoc] {
        assert_eq!(applied(op, Element::DoubleInt, &pair(1.0, 7), &pair(1.0, -3)), pair(1.0, -3));
        assert_eq!(applied(op, Element::DoubleInt, &pair(1.0, -3), &pair(1.0, 7)), pair(1.0, -3));
    }
    assert_eq!(applied(Op::MaxLoc, Element::DoubleInt, &pair(1.0, 1), &pair(2.0, 9)), pair(2.0, 9));
    assert_eq!(applied(Op::MinLoc, Element::DoubleInt, &pair(1.0, 9), &pair(2.0, 1)), pair(1.0, 9));
}

#[test]
fn undefined_reductions_and_codes_are_refused() {
    use Element::*;
    for (op, element) in
        [(Op::Band, F64), (Op::Max, ComplexF32), (Op::Sum, Bool32), (Op::Sum, TwoInt), (Op::MaxLoc, I32)]
    {
        assert_eq!(Reduction::new(op, element), None);
    }
    assert!((0..=255).filter_map(Element::from_code).map(Element::code).eq(0..Element::ALL.len() as u8));
    assert!((0..=255).filter_map(Op::from_code).map(Op::code).eq(0..Op::ALL.len() as u8));
}

#[test]
fn no_op_needs_no_source_and_no_writable_target() {
    static READ_ONLY: [u8; 64] = [7; 64];
    for bytes in [8, 64] {
        let (reduction, mut result) = (Reduction::new(Op::NoOp, Element::F64).unwrap(), vec![0; bytes]);
        // SAFETY: `NoOp` only reads the target.
        unsafe { reduction.fetch_apply(READ_ONLY.as_ptr().cast_mut(), std::ptr::null(), result.as_mut_ptr(), bytes) };
        assert_eq!(result, READ_ONLY[..bytes]);
    }
}
