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

            /// The number that stands for this value in a message.
            #[inline(always)]
            pub const fn code(self) -> u8 {
                self as u8
            }

            /// The value that `code` stands for, if any.
            #[inline(always)]
            pub const fn from_code(code: u8) -> Option<Self> {
                // Unlike a look-up in `ALL`, this compiles to one comparison.
                match code {
                    $(code if code == Self::$variant as u8 => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

coded_enum! {
    /// The arithmetic kind behind a predefined MPI datatype.
    Element {
        /// A signed integer of 8 bits.
        I8,
        /// An unsigned integer of 8 bits.
        U8,
        /// A signed integer of 16 bits.
        I16,
        /// An unsigned integer of 16 bits.
        U16,
        /// A signed integer of 32 bits.
        I32,
        /// An unsigned integer of 32 bits.
        U32,
        /// A signed integer of 64 bits.
        I64,
        /// An unsigned integer of 64 bits.
        U64,
        /// A signed integer of 128 bits.
        I128,
        /// A logical of 8 bits. In every logical, zero is false, and a reduction writes 1 for true.
        Bool8,
        /// A logical of 16 bits.
        Bool16,
        /// A logical of 32 bits.
        Bool32,
        /// A logical of 64 bits.
        Bool64,
        /// A logical of 128 bits.
        Bool128,
        /// IEEE half precision.
        F16,
        /// C's `float`.
        F32,
        /// C's `double`.
        F64,
        /// IEEE quadruple precision: Fortran's `REAL*16`.
        F128,
        /// C's `long double`.
        LongDouble,
        /// A complex number made of two `F16`.
        ComplexF16,
        /// A complex number made of two `F32`.
        ComplexF32,
        /// A complex number made of two `F64`.
        ComplexF64,
        /// A complex number made of two `F128`.
        ComplexF128,
        /// A complex number made of two `LongDouble`.
        ComplexLongDouble,
        /// `MPI_SHORT_INT`. Like the pairs after it, it is a value and its index, for `MaxLoc` and `MinLoc`.
        ShortInt,
        /// `MPI_2INT`.
        TwoInt,
        /// `MPI_LONG_INT`.
        LongInt,
        /// `MPI_FLOAT_INT`.
        FloatInt,
        /// `MPI_DOUBLE_INT`.
        DoubleInt,
        /// `MPI_LONG_DOUBLE_INT`.
        LongDoubleInt,
        /// `MPI_2INTEGER`, where a Fortran integer has 64 bits.
        TwoLong,
        /// `MPI_2REAL`.
        TwoFloat,
        /// `MPI_2DOUBLE_PRECISION`.
        TwoDouble,
        /// 8 bits that have no arithmetic.
        Opaque8,
        /// 16 bits that have no arithmetic.
        Opaque16,
        /// 32 bits that have no arithmetic.
        Opaque32,
        /// 64 bits that have no arithmetic.
        Opaque64,
        /// 128 bits that have no arithmetic.
        Opaque128,
        /// 256 bits that have no arithmetic.
        Opaque256,
    }
}

coded_enum! {
    /// A predefined MPI operation.
    Op {
        /// `MPI_SUM`.
        Sum,
        /// `MPI_PROD`.
        Prod,
        /// `MPI_MAX`.
        Max,
        /// `MPI_MIN`.
        Min,
        /// `MPI_LAND`.
        Land,
        /// `MPI_LOR`.
        Lor,
        /// `MPI_LXOR`.
        Lxor,
        /// `MPI_BAND`.
        Band,
        /// `MPI_BOR`.
        Bor,
        /// `MPI_BXOR`.
        Bxor,
        /// `MPI_MAXLOC`.
        MaxLoc,
        /// `MPI_MINLOC`.
        MinLoc,
        /// `MPI_REPLACE`.
        Replace,
        /// `MPI_NO_OP`.
        NoOp,
    }
}

impl Element {
    /// Whether it holds a floating-point number.
    #[inline]
    pub const fn is_floating(self) -> bool {
        use Element::*;
        matches!(self, F16 | F32 | F64 | F128 | LongDouble)
            || matches!(self, ComplexF16 | ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble)
            || matches!(self, FloatInt | DoubleInt | LongDoubleInt | TwoFloat | TwoDouble)
    }

    /// The largest [`size`](Self::size).
    pub const MAX_SIZE: usize = 32;

    /// Bytes in packed form, which has no padding.
    #[inline(always)]
    pub const fn size(self) -> usize {
        // The compiler would make a jump of the match, which costs every fast path more than this look-up.
        const SIZES: [u8; Element::ALL.len()] = {
            let (mut sizes, mut code) = ([0; Element::ALL.len()], 0);
            while code < sizes.len() {
                sizes[code] = Element::ALL[code].listed_size();
                code += 1;
            }
            sizes
        };
        SIZES[self as usize] as usize
    }

    const fn listed_size(self) -> u8 {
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

    /// True for integers, with bytes and characters among them.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self.code() <= Self::I128.code()
    }

    /// True for integers and logicals.
    #[inline]
    pub const fn allows_compare_and_swap(self) -> bool {
        self.code() <= Self::Bool128.code()
    }
}
