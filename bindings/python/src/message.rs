//! Buffers and targets, in the forms that mpi4py takes.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyMemoryView, PyTuple};
use pyo3::{ffi, intern};

use crate::dlpack;
use crate::mpi4py::{Handle, Mpi4py};

unsafe extern "C" {
    fn PMPI_Type_get_extent(datatype: Handle, lower_bound: &mut isize, extent: &mut isize) -> c_int;
    fn PMPI_Type_get_true_extent(datatype: Handle, lower_bound: &mut isize, extent: &mut isize) -> c_int;
}

type Item<'py> = Option<Bound<'py, PyAny>>;

/// So many items of a datatype: at an address of this process, or at a displacement in a target.
#[derive(Clone, Copy)]
pub struct Message {
    pub start: isize,
    pub count: i64,
    pub datatype: Handle,
}

/// Keeps the memory of one message in place. Python may point into it, so it stays where the caller has made it.
pub struct Hold<'py> {
    view: MaybeUninit<ffi::Py_buffer>,
    has_view: bool,
    /// The object that the view is of, or else what keeps the memory alive.
    owner: Item<'py>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        if self.has_view {
            // SAFETY: the view was filled in, and the thread is attached for `'py`.
            unsafe { ffi::PyBuffer_Release(self.view.as_mut_ptr()) };
        }
    }
}

/// The items of a list or a tuple, if it is one. Python's `None` counts as a missing item.
fn items<'py, const N: usize>(spec: &Bound<'py, PyAny>) -> PyResult<Option<(usize, [Item<'py>; N])>> {
    fn collect<'py, const N: usize>(
        given: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<(usize, [Item<'py>; N])> {
        let (length, mut given) = (given.len(), given);
        if length > N {
            return Err(PyValueError::new_err(format!("expected at most {N} items, not {length}")));
        }
        Ok((length, std::array::from_fn(|_| given.next().filter(|item| !item.is_none()))))
    }
    if spec.is_instance_of::<PyList>() {
        collect(spec.cast::<PyList>()?.iter()).map(Some)
    } else if spec.is_instance_of::<PyTuple>() {
        collect(spec.cast::<PyTuple>()?.iter()).map(Some)
    } else {
        Ok(None)
    }
}

fn number(item: &Item<'_>) -> PyResult<Option<i64>> {
    item.as_ref().map(|item| item.extract()).transpose()
}

impl<'py> Hold<'py> {
    #[inline]
    pub fn new() -> Self {
        Self { view: MaybeUninit::uninit(), has_view: false, owner: None }
    }

    /// An object that goes on keeping the memory in place, for a request.
    pub fn lasting(&self) -> Item<'py> {
        let owner = self.owner.as_ref()?;
        // An array of dates has no format for a view, and is kept in place by a reference alone.
        let view = self.has_view.then(|| PyMemoryView::from(owner).ok()).flatten();
        Some(view.map_or_else(|| owner.clone(), Bound::into_any))
    }

    /// `data`, `[data, datatype]`, `[data, count]`, `[data, count, datatype]` or `[data, count, offset, datatype]`.
    /// A count may also be `(count, offset)`. Only once for each hold. As in mpi4py, `rank` may be `PROC_NULL` with any message.
    #[inline]
    pub fn parse(
        &mut self,
        mpi: &Mpi4py,
        spec: &Bound<'py, PyAny>,
        is_written: bool,
        rank: c_int,
    ) -> PyResult<Message> {
        if rank == mpi.proc_null {
            return Ok(Message { start: 0, count: 0, datatype: mpi.datatype_of_code(spec.py(), b"B")? });
        }
        let (data, mut count, mut offset, datatype) = match items::<4>(spec)? {
            None => (Some(spec.clone()), None, None, None),
            Some((0 | 1, _)) => return Err(PyValueError::new_err("a message is a buffer, or has 2 to 4 items")),
            Some((2, [data, second, ..])) if second.as_ref().is_some_and(is_count) => (data, second, None, None),
            Some((2, [data, datatype, ..])) => (data, None, None, datatype),
            Some((3, [data, count, datatype, _])) => (data, count, None, datatype),
            Some((_, [data, count, offset, datatype])) => (data, count, offset, datatype),
        };
        if let Some((_, pair)) = count.as_ref().map(items::<2>).transpose()?.flatten() {
            [count, offset] = pair;
        }
        let py = spec.py();
        let datatype = datatype.map(|datatype| mpi.datatype(&datatype)).transpose()?;
        let (address, bytes, datatype) =
            self.acquire(mpi, data.unwrap_or_else(|| py.None().into_bound(py)), is_written, datatype)?;
        fit(mpi, py, (address, bytes), datatype, number(&count)?, number(&offset)?.unwrap_or(0))
    }

    /// The address, the size and the datatype of an object's memory.
    #[inline]
    fn acquire(
        &mut self,
        mpi: &Mpi4py,
        data: Bound<'py, PyAny>,
        is_written: bool,
        given: Option<Handle>,
    ) -> PyResult<(usize, usize, Handle)> {
        assert!(self.owner.is_none());
        let py = data.py();
        let datatype = |code: &[u8]| given.map_or_else(|| mpi.datatype_of_code(py, code), Ok);
        // SAFETY: any object may be asked. A view that has been filled in has a format that is null or a C string.
        unsafe {
            if ffi::PyObject_CheckBuffer(data.as_ptr()) != 0 {
                let writable = if is_written { ffi::PyBUF_WRITABLE } else { 0 };
                let format = if given.is_none() { ffi::PyBUF_FORMAT } else { 0 };
                if ffi::PyObject_GetBuffer(
                    data.as_ptr(),
                    self.view.as_mut_ptr(),
                    ffi::PyBUF_ANY_CONTIGUOUS | writable | format,
                ) == 0
                {
                    self.has_view = true;
                    let view = self.view.assume_init_ref();
                    let bytes = if data.is(&mpi.bottom) { isize::MAX } else { view.len };
                    self.owner = Some(data);
                    let code = if view.format.is_null() { c"B" } else { CStr::from_ptr(view.format) };
                    return Ok((view.buf.expose_provenance(), bytes as usize, datatype(code.to_bytes())?));
                }
                // An array on a GPU may refuse a view, and offer DLPack.
                let refusal = PyErr::fetch(py);
                if !refusal.is_instance_of::<PyTypeError>(py)
                    && !data.hasattr(intern!(py, "__cuda_array_interface__"))?
                {
                    return Err(refusal);
                }
            }
        }
        let (address, bytes, code, owner) = match data.hasattr(intern!(py, "__dlpack__"))? {
            true => dlpack::describe(&data, is_written)?,
            false => mpi.objects.bind(py).call_method1(intern!(py, "describe"), (data, is_written))?.extract()?,
        };
        self.owner = Some(owner);
        Ok((address, bytes, datatype(code.as_bytes())?))
    }
}

fn is_count(item: &Bound<'_, PyAny>) -> bool {
    // SAFETY: any object may be asked.
    item.is_instance_of::<PyTuple>()
        || item.is_instance_of::<PyList>()
        || unsafe { ffi::PyIndex_Check(item.as_ptr()) } != 0
}

/// Counts the items that the memory holds, or checks that it holds as many as the caller says.
#[inline]
fn fit(
    mpi: &Mpi4py,
    py: Python<'_>,
    (address, bytes): (usize, usize),
    datatype: Handle,
    count: Option<i64>,
    offset: i64,
) -> PyResult<Message> {
    let (mut lower_bound, mut extent, mut first, mut span) = (0, 0, 0, 0);
    // SAFETY: the handle is that of a live datatype, or the null one, which MPI refuses.
    unsafe {
        mpi.check(py, PMPI_Type_get_extent(datatype, &mut lower_bound, &mut extent))?;
        mpi.check(py, PMPI_Type_get_true_extent(datatype, &mut first, &mut span))?;
    }
    let [bytes, extent, first, span] = [bytes as i128, extent as i128, first as i128, span as i128];
    let skipped = i128::from(offset) * extent;
    let count = match count {
        Some(count) => count,
        None if bytes == 0 => 0,
        // A division of 128 bits would take as long as the put.
        None if extent > 0 && address != 0 && (bytes as u64).is_multiple_of(extent as u64) => {
            ((bytes as u64 / extent as u64) as i64).saturating_sub(offset)
        }
        None => {
            return Err(PyValueError::new_err(format!(
                "cannot tell how many items of {extent} bytes the buffer holds"
            )));
        }
    };
    let reach = i128::from(count.max(1) - 1) * extent;
    let is_inside = skipped + first + reach.min(0) >= 0 && skipped + first + reach.max(0) + span <= bytes;
    if count < 0 || offset < 0 || (count > 0 && span > 0 && !is_inside) {
        return Err(PyValueError::new_err(format!(
            "{count} items from item {offset} on do not lie in the buffer's {bytes} bytes"
        )));
    }
    Ok(Message { start: (address as isize).wrapping_add(skipped as isize), count, datatype })
}

impl Message {
    /// The target of an operation on this buffer: a displacement, or `(displacement, count, datatype)`, or the start of that.
    #[inline]
    pub fn target(self, mpi: &Mpi4py, spec: Option<&Bound<'_, PyAny>>, rank: c_int) -> PyResult<Self> {
        let Some(spec) = spec.filter(|_| rank != mpi.proc_null) else { return Ok(Self { start: 0, ..self }) };
        let Some((_, [start, count, datatype])) = items::<3>(spec)? else {
            return Ok(Self { start: spec.extract()?, ..self });
        };
        Ok(Self {
            start: number(&start)?.unwrap_or(0) as isize,
            count: number(&count)?.unwrap_or(self.count),
            datatype: datatype.map_or(Ok(self.datatype), |datatype| mpi.datatype(&datatype))?,
        })
    }
}
