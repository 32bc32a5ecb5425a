//! What the host can say about a datatype, and the attribute calls: this module's only use of PMPI.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::LazyLock;

use ffi_headers::mpi::{self, MPI_Datatype};
use osc_data::Element;
use smallvec::{SmallVec, smallvec};

use super::family::Family;
use super::{DatatypeError, named};
use crate::library::{function, pmpi, symbol};
use crate::object;

/// A datatype handle that MPI would accept during `'a`, or a null one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Datatype<'a>(MPI_Datatype, PhantomData<&'a ()>);

/// A [`Datatype`] that is not null.
#[derive(Clone, Copy)]
pub struct Type<'a>(MPI_Datatype, PhantomData<&'a ()>);

/// Which constructor made a type, and how many arguments of each kind it had.
pub struct Envelope {
    pub combiner: u32,
    integers: usize,
    addresses: usize,
    /// Not zero only for a type from a large-count constructor, such as `MPI_Type_vector_c`.
    large_counts: usize,
    datatypes: usize,
}

/// The arguments of the call that made a type.
pub struct Contents {
    pub combiner: u32,
    /// Every argument but the datatypes, in the order of the call.
    pub numbers: SmallVec<[i64; 16]>,
    /// Copies, unless predefined. Each is freed by `release` or on drop.
    children: SmallVec<[MPI_Datatype; 4]>,
}

type GetEnvelope = unsafe extern "C" fn(MPI_Datatype, *mut i64, *mut i64, *mut i64, *mut i64, *mut c_int) -> c_int;
type GetContents = unsafe extern "C" fn(
    MPI_Datatype,
    i64,
    i64,
    i64,
    i64,
    *mut c_int,
    *mut mpi::MPI_Aint,
    *mut i64,
    *mut MPI_Datatype,
) -> c_int;

/// The `_c` forms of the two queries, where the host has them. The plain forms abort the job on a large-count type.
static LARGE_COUNT_CALLS: LazyLock<Option<(GetEnvelope, GetContents)>> = LazyLock::new(|| {
    // SAFETY: these are the signatures that MPI gives them, and a missing symbol becomes `None`.
    unsafe {
        let envelope = transmute::<*mut c_void, Option<GetEnvelope>>(function(c"PMPI_Type_get_envelope_c"));
        envelope.zip(transmute::<*mut c_void, Option<GetContents>>(function(c"PMPI_Type_get_contents_c")))
    }
});

fn check(call: &'static str, code: c_int) -> Result<(), DatatypeError> {
    if code == 0 { Ok(()) } else { Err(DatatypeError::Host { call, code }) }
}

impl Datatype<'_> {
    /// Wraps a handle.
    ///
    /// # Safety
    /// `handle` is null, `MPI_DATATYPE_NULL`, or a datatype that is not freed during the result's lifetime.
    #[inline(always)]
    pub unsafe fn from_raw(handle: MPI_Datatype) -> Self {
        Self(handle, PhantomData)
    }

    /// Whether it is a datatype that a transfer may use. MPI has no call that tells.
    pub fn is_committed(self) -> bool {
        const COMMITTED: u8 = 4;
        // SAFETY: a datatype's flags follow its object header, and both supported processors put the low byte first.
        Type::new(self).is_some()
            && unsafe { self.0.byte_add(object::header_size()).cast::<u8>().read() } & COMMITTED != 0
    }

    /// The handle.
    #[inline(always)]
    pub fn raw(self) -> MPI_Datatype {
        self.0
    }
}

impl<'a> Type<'a> {
    #[inline]
    pub fn new(Datatype(handle, life): Datatype<'a>) -> Option<Self> {
        static NULL: LazyLock<usize> = LazyLock::new(|| symbol(c"ompi_mpi_datatype_null").addr());
        (!handle.is_null() && handle.addr() != *NULL).then_some(Self(handle, life))
    }

    pub fn size(self) -> Result<usize, DatatypeError> {
        let mut size = 0;
        // SAFETY: the handle is valid.
        check("MPI_Type_size_x", unsafe { pmpi!(PMPI_Type_size_x(self.0, &mut size)) })?;
        usize::try_from(size).map_err(|_| osc_data::LayoutError::Overflow.into())
    }

    /// The lower bound and the extent.
    pub fn bounds(self) -> Result<(i64, i64), DatatypeError> {
        let (mut lower, mut extent) = (0, 0);
        // SAFETY: the handle is valid.
        check("MPI_Type_get_extent", unsafe { pmpi!(PMPI_Type_get_extent(self.0, &mut lower, &mut extent)) })?;
        Ok((lower as i64, extent as i64))
    }

    pub fn envelope(self) -> Result<Envelope, DatatypeError> {
        let (mut combiner, mut lengths) = (0, [0; 4]);
        let code = if let Some((get, _)) = *LARGE_COUNT_CALLS {
            let [integers, addresses, large_counts, datatypes] = &mut lengths;
            // SAFETY: the handle is valid.
            unsafe { get(self.0, integers, addresses, large_counts, datatypes, &mut combiner) }
        } else {
            let (mut integers, mut addresses, mut types) = (0, 0, 0);
            // SAFETY: as above.
            let code = unsafe {
                pmpi!(PMPI_Type_get_envelope(self.0, &mut integers, &mut addresses, &mut types, &mut combiner))
            };
            lengths = [integers, addresses, 0, types].map(i64::from);
            code
        };
        check("MPI_Type_get_envelope", code)?;
        let [integers, addresses, large_counts, datatypes] = lengths.map(|length| length as usize);
        Ok(Envelope { combiner: combiner as u32, integers, addresses, large_counts, datatypes })
    }

    /// Not for a named type.
    pub fn contents(self, envelope: &Envelope) -> Result<Contents, DatatypeError> {
        let mut integers: SmallVec<[c_int; 16]> = smallvec![0; envelope.integers];
        let mut addresses: SmallVec<[mpi::MPI_Aint; 4]> = smallvec![0; envelope.addresses];
        let mut large_counts = vec![0; envelope.large_counts];
        let mut children: SmallVec<[MPI_Datatype; 4]> = smallvec![null_mut(); envelope.datatypes];
        // SAFETY: the arrays have exactly the envelope's lengths; the host reads every entry of `children`.
        let code = unsafe {
            match &*LARGE_COUNT_CALLS {
                Some((_, get)) => get(
                    self.0,
                    integers.len() as i64,
                    addresses.len() as i64,
                    large_counts.len() as i64,
                    children.len() as i64,
                    integers.as_mut_ptr(),
                    addresses.as_mut_ptr(),
                    large_counts.as_mut_ptr(),
                    children.as_mut_ptr(),
                ),
                None => pmpi!(PMPI_Type_get_contents(
                    self.0,
                    integers.len() as c_int,
                    addresses.len() as c_int,
                    children.len() as c_int,
                    integers.as_mut_ptr(),
                    addresses.as_mut_ptr(),
                    children.as_mut_ptr(),
                )),
            }
        };
        // After an error some children may be the user's own types, not yet replaced by copies.
        check("MPI_Type_get_contents", code)?;
        // Only the array constructors have integers beside large counts, some before them and the rest behind.
        let leading = match envelope.combiner {
            mpi::MPI_COMBINER_SUBARRAY => 1,
            mpi::MPI_COMBINER_DARRAY => 3,
            _ => integers.len(),
        };
        let mut numbers: SmallVec<_> = integers.iter().map(|&integer| i64::from(integer)).collect();
        if !large_counts.is_empty() {
            numbers.insert_from_slice(leading, &large_counts);
        }
        numbers.extend(addresses.iter().map(|&address| address as i64));
        Ok(Contents { combiner: envelope.combiner, numbers, children })
    }

    #[inline]
    pub fn named_element(self) -> Option<Element> {
        named::element(self.0)
    }

    /// The element of a type from `MPI_Type_create_f90_*`, or of a named type that the table lacks.
    pub fn unlisted_element(self, envelope: &Envelope) -> Option<Element> {
        /// The most decimal digits that x87's `long double` holds.
        const EXTENDED_DIGITS: i64 = 18;
        let family = match envelope.combiner {
            mpi::MPI_COMBINER_F90_INTEGER => Family::Signed,
            mpi::MPI_COMBINER_F90_REAL => Family::Real,
            mpi::MPI_COMBINER_F90_COMPLEX => Family::Complex,
            mpi::MPI_COMBINER_NAMED if self.bounds().ok()? == (0, self.size().ok()? as i64) => Family::Opaque,
            _ => return None,
        };
        let extended = || Some(*self.contents(envelope).ok()?.numbers.first()? <= EXTENDED_DIGITS);
        Some(match family.element(self.size().ok()?)? {
            Element::F128 if extended()? => Element::LongDouble,
            Element::ComplexF128 if extended()? => Element::ComplexLongDouble,
            element => element,
        })
    }

    pub fn attribute(self, key: c_int) -> Result<Option<*mut c_void>, DatatypeError> {
        let (mut value, mut found) = (null_mut::<c_void>(), 0);
        // SAFETY: the handle is valid, and the host writes one pointer to `value`.
        let code = unsafe { pmpi!(PMPI_Type_get_attr(self.0, key, (&raw mut value).cast(), &mut found)) };
        check("MPI_Type_get_attr", code).map(|()| (found != 0).then_some(value))
    }

    /// # Safety
    /// `value` is one that the delete callback of `key` can take.
    pub unsafe fn set_attribute(self, key: c_int, value: *mut c_void) -> Result<(), DatatypeError> {
        // SAFETY: the handle is valid, and the host only stores the value.
        check("MPI_Type_set_attr", unsafe { pmpi!(PMPI_Type_set_attr(self.0, key, value)) })
    }
}

/// An attribute key whose values a duplicate of the type does not inherit.
pub fn create_key(delete: mpi::MPI_Type_delete_attr_function) -> Option<c_int> {
    unsafe extern "C" fn copy_nothing(
        _: MPI_Datatype,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        is_copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a place for the answer.
        unsafe { is_copied.write(0) };
        0
    }
    let mut key = 0;
    // SAFETY: both callbacks have the signatures that MPI prescribes.
    (unsafe { pmpi!(PMPI_Type_create_keyval(Some(copy_nothing), delete, &mut key, null_mut())) } == 0).then_some(key)
}

impl Envelope {
    /// Predefined types have no children, and must not be freed.
    pub fn is_predefined(&self) -> bool {
        matches!(
            self.combiner,
            mpi::MPI_COMBINER_NAMED
                | mpi::MPI_COMBINER_F90_INTEGER
                | mpi::MPI_COMBINER_F90_REAL
                | mpi::MPI_COMBINER_F90_COMPLEX
        )
    }
}

impl Contents {
    pub fn children(&self) -> usize {
        self.children.len()
    }

    pub fn child(&self, index: usize) -> Option<Type<'_>> {
        Type::new(Datatype(self.children[index], PhantomData))
    }

    pub fn release(&mut self, index: usize) {
        let is_copy = |child: Type| {
            child.named_element().is_none() && child.envelope().is_ok_and(|envelope| !envelope.is_predefined())
        };
        if self.child(index).is_some_and(is_copy) {
            // SAFETY: the copy is ours, and is forgotten below.
            unsafe { pmpi!(PMPI_Type_free(&mut self.children[index])) };
        }
        self.children[index] = null_mut();
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        (0..self.children()).for_each(|index| self.release(index));
    }
}
