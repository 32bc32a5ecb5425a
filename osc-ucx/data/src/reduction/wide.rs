//! The 16-byte floating-point formats, computed by `wide.c`.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::ops::{Add, Mul, Sub};

macro_rules! wide_float {
    ($name:ident, $compare:ident, $($operator:ident::$method:ident = $function:ident),*) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name([u8; 16]);

        // SAFETY: these are the signatures in `wide.c`, which touches only the 16 bytes behind each reference.
        unsafe extern "C" {
            safe fn $compare(left: &$name, right: &$name) -> c_int;
            $(safe fn $function(left: &mut $name, right: &$name);)*
        }

        $(impl $operator for $name {
            type Output = Self;

            fn $method(mut self, other: Self) -> Self {
                $function(&mut self, &other);
                self
            }
        })*

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                const UNORDERED: c_int = 2;
                Some($compare(self, other)).filter(|&order| order != UNORDERED).map(|order| order.cmp(&0))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                $compare(self, other) == 0
            }
        }
    };
}

wide_float! {
    LongDouble, osc_data_long_double_compare,
    Add::add = osc_data_long_double_add, Sub::sub = osc_data_long_double_sub, Mul::mul = osc_data_long_double_mul
}
wide_float! {
    Quad, osc_data_quad_compare,
    Add::add = osc_data_quad_add, Sub::sub = osc_data_quad_sub, Mul::mul = osc_data_quad_mul
}
