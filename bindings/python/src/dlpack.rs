//! The memory of an object that offers DLPack, as the arrays of PyTorch, JAX and CuPy do.

use std::ffi::CStr;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};

const READ_ONLY: u64 = 1;
/// The devices of CUDA and ROCm, and CUDA's managed memory.
const HAVE_STREAMS: [i32; 3] = [2, 10, 13];

/// `DLTensor`, with which the form without a version starts.
#[repr(C)]
struct Tensor {
    data: usize,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    offset: usize,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [usize; 2],
    flags: u64,
    tensor: Tensor,
}

/// Returns the address, the size, the type code, and a capsule that keeps the memory alive.
pub fn describe<'py>(
    data: &Bound<'py, PyAny>,
    is_written: bool,
) -> PyResult<(usize, usize, String, Bound<'py, PyAny>)> {
    let py = data.py();
    let (device, _): (i32, i32) = data.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let options = PyDict::new(py);
    if HAVE_STREAMS.contains(&device) {
        // As in mpi4py, the program waits for its own kernels, or uses the stream calls.
        options.set_item(intern!(py, "stream"), -1)?;
    }
    options.set_item(intern!(py, "max_version"), (1, 0))?;
    options.set_item(intern!(py, "copy"), false)?;
    let export = || data.call_method(intern!(py, "__dlpack__"), (), Some(&options));
    let capsule = export().or_else(|error| match error.is_instance_of::<PyTypeError>(py) {
        true => ["max_version", "copy"].iter().try_for_each(|name| options.del_item(name)).and_then(|()| export()),
        false => Err(error),
    })?;
    // SAFETY: DLPack says what a capsule of each name points to, and that lives as long as the capsule.
    let (tensor, flags, shape, strides) = unsafe {
        let pointer = |name: &CStr| {
            (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
                .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        };
        let (tensor, flags) = match (pointer(c"dltensor_versioned"), pointer(c"dltensor")) {
            (Some(new), _) if *new.cast::<u32>() == 1 => {
                (&(*new.cast::<Versioned>()).tensor, (*new.cast::<Versioned>()).flags)
            }
            (_, Some(old)) => (&*old.cast::<Tensor>(), 0),
            _ => return Err(PyBufferError::new_err("__dlpack__ has returned no capsule of version 0 or 1")),
        };
        let array = |start: *const i64| {
            if start.is_null() { &[] } else { std::slice::from_raw_parts(start, tensor.dimensions.max(0) as usize) }
        };
        (tensor, flags, array(tensor.shape), array(tensor.strides))
    };
    if is_written && flags & READ_ONLY != 0 {
        return Err(PyBufferError::new_err("the tensor is read-only"));
    }
    let count: i64 = shape.iter().product();
    let dimensions = || shape.iter().zip(strides);
    if count != 0 && !is_dense(dimensions()) && !is_dense(dimensions().rev()) {
        return Err(PyBufferError::new_err("the tensor is not contiguous"));
    }
    let bytes = (usize::from(tensor.bits) * usize::from(tensor.lanes)).div_ceil(8);
    let kind = [(0, 'i'), (1, 'u'), (2, 'f'), (5, 'c'), (6, 'b')]
        .into_iter()
        .find(|&(code, _)| code == tensor.code && tensor.lanes == 1);
    // MPI has no type for the others, such as bfloat16, so they need one from the caller.
    let code = kind.map_or_else(|| format!("DLPack type {}", tensor.code), |(_, kind)| format!("{kind}{bytes}"));
    Ok((tensor.data + tensor.offset, count as usize * bytes, code, capsule))
}

/// Whether these extents and strides leave no gap, with the first changing fastest.
fn is_dense<'a>(mut dimensions: impl Iterator<Item = (&'a i64, &'a i64)>) -> bool {
    dimensions
        .try_fold(1, |size, (&extent, &stride)| (extent == 1 || stride == size).then_some(size * extent))
        .is_some()
}
