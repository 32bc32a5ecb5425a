//! What a reduction works on, and what it does. The codes of both travel on the wire.

macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every value, in the order of their codes.
            pub const ALL: [Self; [$(Self::$variant),*].len()] = [$(Self::$variant),*];

            #[inline]
            pub const fn code(self) -> u8 {
                self as u8
            }

            #[inline]
            pub const fn from_code(code: u8) -> Option<Self> {
                if (code as usize) < Self::ALL.len() { Some(Self::ALL[code as usize]) } else { None }
            }
        }
    };
}

coded_enum! {
    /// The arithmetic kind behind a predefined MPI datatype.
    Element {
        I8, U8, I16, U16, I32, U32, I64, U64, I128,
        /// Logicals, by size in bits: zero is false, and a reduction writes 1 for true.
        Bool8, Bool16, Bool32, Bool64, Bool128,
        F16, F32, F64,
        /// IEEE binary128: Fortran's `REAL*16`.
        F128,
        /// C's `long double`.
        LongDouble,
        /// Complex numbers, by the type of each half.
        ComplexF16, ComplexF32, ComplexF64, ComplexF128, ComplexLongDouble,
        /// A value and its index, for `MaxLoc` and `MinLoc`.
        ShortInt, TwoInt, LongInt, FloatInt, DoubleInt, LongDoubleInt, TwoLong, TwoFloat, TwoDouble,
        /// Data with no arithmetic, by size in bits.
        Opaque8, Opaque16, Opaque32, Opaque64, Opaque128, Opaque256,
    }
}

coded_enum! {
    /// A predefined MPI operation.
    Op { Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor, MaxLoc, MinLoc, Replace, NoOp, }
}

impl Element {
    /// The largest [`size`](Self::size).
    pub const MAX_SIZE: usize = 32;

    /// Bytes in packed form, which has no padding.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool8 | Opaque8 => 1,
            I16 | U16 | Bool16 | F16 | Opaque16 => 2,
            I32 | U32 | Bool32 | F32 | ComplexF16 | Opaque32 => 4,
            ShortInt => 6,
            I64 | U64 | Bool64 | F64 | ComplexF32 | TwoInt | FloatInt | TwoFloat | Opaque64 => 8,
            LongInt | DoubleInt => 12,
            I128 | Bool128 | F128 | LongDouble | ComplexF64 | TwoLong | TwoDouble | Opaque128 => 16,
            LongDoubleInt => 20,
            ComplexF128 | ComplexLongDouble | Opaque256 => 32,
        }
    }

    /// Bytes in an array in memory: more than [`size`](Self::size) for the pairs that C pads.
    #[inline]
    pub const fn extent(self) -> usize {
        self.size().next_power_of_two()
    }

    #[inline]
    pub const fn is_integer(self) -> bool {
        self.code() <= Self::I128.code()
    }

    /// True for integers (bytes and characters among them) and logicals.
    #[inline]
    pub const fn allows_compare_and_swap(self) -> bool {
        self.code() <= Self::Bool128.code()
    }
}
