//! What each operation makes of two values.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

pub trait Operator<T> {
    fn combine(target: T, source: T) -> T;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<T>(T, T);

impl<T: Add<Output = T>> Add for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Mul for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0 - self.1 * other.1, self.1 * other.0 + self.0 * other.1)
    }
}

/// A value and its index, packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Pair<V, I>(V, I);

impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Pair<V, I> {
    /// `other` if its value is `better`. A tie keeps the lower index.
    #[inline(always)]
    fn best(self, other: Self, better: fn(&V, &V) -> bool) -> Self {
        let (Self(value, index), Self(other_value, other_index)) = (self, other);
        if better(&other_value, &value) {
            other
        } else if other_value == value && other_index < index {
            Self(value, other_index)
        } else {
            self
        }
    }
}

/// An integer used as a logical.
#[inline(always)]
fn is_true<T: PartialEq + From<bool>>(value: T) -> bool {
    value != T::from(false)
}

macro_rules! operators {
    ($($name:ident [$($generics:tt)*] |$target:ident, $source:ident: $value:ty| $body:expr;)*) => {$(
        pub struct $name;

        impl<$($generics)*> Operator<$value> for $name {
            #[inline(always)]
            fn combine($target: $value, $source: $value) -> $value {
                $body
            }
        }
    )*};
}

operators! {
    Sum [T: Add<Output = T>] |target, source: T| target + source;
    Prod [T: Mul<Output = T>] |target, source: T| target * source;
    Max [T: PartialOrd] |target, source: T| if target > source { target } else { source };
    Min [T: PartialOrd] |target, source: T| if target < source { target } else { source };
    Land [T: PartialEq + From<bool>] |target, source: T| T::from(is_true(target) & is_true(source));
    Lor [T: PartialEq + From<bool>] |target, source: T| T::from(is_true(target) | is_true(source));
    Lxor [T: PartialEq + From<bool>] |target, source: T| T::from(is_true(target) ^ is_true(source));
    Band [T: BitAnd<Output = T>] |target, source: T| target & source;
    Bor [T: BitOr<Output = T>] |target, source: T| target | source;
    Bxor [T: BitXor<Output = T>] |target, source: T| target ^ source;
    MaxLoc [V: Copy + PartialOrd, I: Copy + PartialOrd] |target, source: Pair<V, I>| target.best(source, V::gt);
    MinLoc [V: Copy + PartialOrd, I: Copy + PartialOrd] |target, source: Pair<V, I>| target.best(source, V::lt);
    Replace [T] |_target, source: T| source;
}
