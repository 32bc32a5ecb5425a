//! What the host can say about a datatype, and the attribute calls: this module's only use of PMPI.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use ffi_headers::mpi::{self, MPI_Datatype};
use osc_data::Element;
use smallvec::{SmallVec, smallvec};

use super::family::Family;
use super::{DatatypeError, named};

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
    integers: c_int,
    addresses: c_int,
    datatypes: c_int,
}

/// The arguments of the call that made a type.
pub struct Contents {
    pub combiner: u32,
    pub integers: SmallVec<[c_int; 16]>,
    pub addresses: SmallVec<[mpi::MPI_Aint; 4]>,
    /// Copies, unless predefined. Each is freed by `release` or on drop.
    children: SmallVec<[MPI_Datatype; 4]>,
}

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

    /// The handle.
    #[inline(always)]
    pub fn raw(self) -> MPI_Datatype {
        self.0
    }
}

impl<'a> Type<'a> {
    #[inline]
    pub fn new(Datatype(handle, life): Datatype<'a>) -> Option<Self> {
        (!handle.is_null() && handle != (&raw mut mpi::ompi_mpi_datatype_null).cast()).then_some(Self(handle, life))
    }

    pub fn size(self) -> Result<usize, DatatypeError> {
        let mut size = 0;
        // SAFETY: the handle is valid.
        check("MPI_Type_size_x", unsafe { mpi::PMPI_Type_size_x(self.0, &mut size) })?;
        usize::try_from(size).map_err(|_| osc_data::LayoutError::Overflow.into())
    }

    /// The lower bound and the extent.
    pub fn bounds(self) -> Result<(i64, i64), DatatypeError> {
        let (mut lower, mut extent) = (0, 0);
        // SAFETY: the handle is valid.
        check("MPI_Type_get_extent", unsafe { mpi::PMPI_Type_get_extent(self.0, &mut lower, &mut extent) })?;
        Ok((lower as i64, extent as i64))
    }

    pub fn envelope(self) -> Result<Envelope, DatatypeError> {
        let (mut integers, mut addresses, mut datatypes, mut combiner) = (0, 0, 0, 0);
        // SAFETY: the handle is valid.
        let code = unsafe {
            mpi::PMPI_Type_get_envelope(self.0, &mut integers, &mut addresses, &mut datatypes, &mut combiner)
        };
        check("MPI_Type_get_envelope", code)?;
        Ok(Envelope { combiner: combiner as u32, integers, addresses, datatypes })
    }

    /// Not for a named type.
    pub fn contents(self, envelope: &Envelope) -> Result<Contents, DatatypeError> {
        let &Envelope { combiner, integers, addresses, datatypes } = envelope;
        let mut contents = Contents {
            combiner,
            integers: smallvec![0; integers as usize],
            addresses: smallvec![0; addresses as usize],
            children: smallvec![null_mut(); datatypes as usize],
        };
        // SAFETY: the arrays have exactly the envelope's lengths; the host reads every entry of `children`.
        let code = unsafe {
            mpi::PMPI_Type_get_contents(
                self.0,
                integers,
                addresses,
                datatypes,
                contents.integers.as_mut_ptr(),
                contents.addresses.as_mut_ptr(),
                contents.children.as_mut_ptr(),
            )
        };
        if code != 0 {
            // Some may be the user's own types, not yet replaced by copies.
            contents.children.clear();
        }
        check("MPI_Type_get_contents", code).map(|()| contents)
    }

    #[inline]
    pub fn named_element(self) -> Option<Element> {
        named::element(self.0)
    }

    /// The element of a type from `MPI_Type_create_f90_*`, or of a named type that the table lacks.
    pub fn unlisted_element(self, envelope: &Envelope) -> Option<Element> {
        /// The most decimal digits that x87's `long double` holds.
        const EXTENDED_DIGITS: c_int = 18;
        let family = match envelope.combiner {
            mpi::MPI_COMBINER_F90_INTEGER => Family::Signed,
            mpi::MPI_COMBINER_F90_REAL => Family::Real,
            mpi::MPI_COMBINER_F90_COMPLEX => Family::Complex,
            mpi::MPI_COMBINER_NAMED if self.bounds().ok()? == (0, self.size().ok()? as i64) => Family::Opaque,
            _ => return None,
        };
        let extended = || Some(*self.contents(envelope).ok()?.integers.first()? <= EXTENDED_DIGITS);
        Some(match family.element(self.size().ok()?)? {
            Element::F128 if extended()? => Element::LongDouble,
            Element::ComplexF128 if extended()? => Element::ComplexLongDouble,
            element => element,
        })
    }

    pub fn attribute(self, key: c_int) -> Result<Option<*mut c_void>, DatatypeError> {
        let (mut value, mut found) = (null_mut::<c_void>(), 0);
        // SAFETY: the handle is valid, and the host writes one pointer to `value`.
        let code = unsafe { mpi::PMPI_Type_get_attr(self.0, key, (&raw mut value).cast(), &mut found) };
        check("MPI_Type_get_attr", code).map(|()| (found != 0).then_some(value))
    }

    /// # Safety
    /// `value` is one that the delete callback of `key` can take.
    pub unsafe fn set_attribute(self, key: c_int, value: *mut c_void) -> Result<(), DatatypeError> {
        // SAFETY: the handle is valid, and the host only stores the value.
        check("MPI_Type_set_attr", unsafe { mpi::PMPI_Type_set_attr(self.0, key, value) })
    }
}

/// An attribute key whose values a duplicate of the type does not inherit.
pub fn create_key(delete: mpi::MPI_Type_delete_attr_function) -> Option<c_int> {
    type Opaque = *mut c_void;
    unsafe extern "C" {
        #[link_name = "OMPI_C_MPI_TYPE_NULL_COPY_FN"]
        fn copy_nothing(_: MPI_Datatype, _: c_int, _: Opaque, _: Opaque, _: Opaque, _: *mut c_int) -> c_int;
    }
    let mut key = 0;
    // SAFETY: both callbacks have the signatures that MPI prescribes.
    (unsafe { mpi::PMPI_Type_create_keyval(Some(copy_nothing), delete, &mut key, null_mut()) } == 0).then_some(key)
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
            unsafe { mpi::PMPI_Type_free(&mut self.children[index]) };
        }
        self.children[index] = null_mut();
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        (0..self.children()).for_each(|index| self.release(index));
    }
}
