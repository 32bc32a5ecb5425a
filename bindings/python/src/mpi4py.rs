//! The handles inside mpi4py's objects, through the C interface that it offers to extensions.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::IntoPyObjectExt;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// A handle of Open MPI, which is a pointer in both its ABIs. Only the object that it came from keeps it valid.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    /// What a call writes its new request over.
    pub const UNSET: Self = Self(0);
}

/// Returns the place of an object's handle, or null with a `TypeError`.
type Getter = unsafe extern "C" fn(*mut PyObject) -> *mut Handle;

/// mpi4py's `PyMPIRequestObject`, from its handle on.
#[repr(C)]
struct RequestFields {
    handle: Handle,
    flags: u32,
    weak_references: *mut PyObject,
    /// What mpi4py keeps alive until the request is complete. `None` at first.
    buffers: *mut PyObject,
}

pub struct Mpi4py {
    win: Getter,
    datatype: Getter,
    op: Getter,
    group: Getter,
    request: Getter,
    info: Getter,
    module: Py<PyModule>,
    /// `osc_ucx._objects`.
    pub objects: Py<PyModule>,
    /// Other MPIs have other handles.
    pub is_open_mpi: bool,
    pub proc_null: c_int,
    pub bottom: Py<PyAny>,
}

impl Mpi4py {
    #[inline]
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static MPI4PY: PyOnceLock<Mpi4py> = PyOnceLock::new();
        MPI4PY.get_or_try_init(py, || Self::import(py))
    }

    fn import(py: Python<'_>) -> PyResult<Self> {
        let (module, objects) = (py.import("mpi4py.MPI")?, py.import("osc_ucx._objects")?);
        let getter = |class: &str| {
            let capsule = module.getattr("__pyx_capi__")?.get_item(format!("PyMPI{class}_Get"))?;
            // SAFETY: mpi4py's header declares these functions so, and the module is never unloaded.
            let getter = unsafe {
                let address = ffi::PyCapsule_GetPointer(capsule.as_ptr(), ffi::PyCapsule_GetName(capsule.as_ptr()));
                std::mem::transmute::<*mut std::ffi::c_void, Option<Getter>>(address)
            };
            getter.ok_or_else(|| PyErr::fetch(py))
        };
        Ok(Self {
            win: getter("Win")?,
            datatype: getter("Datatype")?,
            op: getter("Op")?,
            group: getter("Group")?,
            request: getter("Request")?,
            info: getter("Info")?,
            is_open_mpi: objects.getattr("IS_OPEN_MPI")?.extract()?,
            proc_null: module.getattr("PROC_NULL")?.extract()?,
            bottom: module.getattr("BOTTOM")?.unbind(),
            module: module.unbind(),
            objects: objects.unbind(),
        })
    }

    #[inline]
    fn place(&self, getter: Getter, object: &Bound<'_, PyAny>) -> PyResult<*mut Handle> {
        // SAFETY: the getter checks the object's type.
        let place = unsafe { getter(object.as_ptr()) };
        if place.is_null() {
            return Err(PyErr::fetch(object.py()));
        }
        if !self.is_open_mpi {
            let class = self.module.bind(object.py()).getattr("ERR_UNSUPPORTED_OPERATION")?;
            return Err(self.error(object.py(), class.extract()?));
        }
        Ok(place)
    }

    #[inline]
    fn handle(&self, getter: Getter, object: &Bound<'_, PyAny>) -> PyResult<Handle> {
        // SAFETY: the place lies in the object, and holds a handle of Open MPI.
        self.place(getter, object).map(|place| unsafe { *place })
    }

    #[inline]
    pub fn win(&self, object: &Bound<'_, PyAny>) -> PyResult<Handle> {
        self.handle(self.win, object)
    }

    pub fn group(&self, object: &Bound<'_, PyAny>) -> PyResult<Handle> {
        self.handle(self.group, object)
    }

    pub fn no_info(&self, py: Python<'_>) -> PyResult<Handle> {
        self.handle(self.info, &self.module.bind(py).getattr("INFO_NULL")?)
    }

    /// The default is `MPI.SUM`.
    pub fn op(&self, py: Python<'_>, object: Option<&Bound<'_, PyAny>>) -> PyResult<Handle> {
        match object {
            Some(op) => self.handle(self.op, op),
            None => self.handle(self.op, &self.module.bind(py).getattr(pyo3::intern!(py, "SUM"))?),
        }
    }

    /// That of an `MPI.Datatype`, or of a type code such as `"d"`.
    #[inline]
    pub fn datatype(&self, object: &Bound<'_, PyAny>) -> PyResult<Handle> {
        match object.cast_exact::<pyo3::types::PyString>() {
            Ok(code) => self.datatype_of_code(object.py(), code.to_str()?.as_bytes()),
            Err(_) => self.handle(self.datatype, object),
        }
    }

    /// The predefined datatype that mpi4py has for a buffer's format.
    #[inline]
    pub fn datatype_of_code(&self, py: Python<'_>, code: &[u8]) -> PyResult<Handle> {
        static OF_LETTER: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];
        // A mark of this machine's own byte order means nothing more.
        const NATIVE: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = if let [b'@' | b'|' | NATIVE, rest @ ..] = code { rest } else { code };
        let &[letter] = code else { return self.look_up(py, code) };
        let known = &OF_LETTER[usize::from(letter)];
        if known.load(Relaxed) == 0 {
            known.store(self.look_up(py, code)?.0, Relaxed);
        }
        Ok(Handle(known.load(Relaxed)))
    }

    fn look_up(&self, py: Python<'_>, code: &[u8]) -> PyResult<Handle> {
        static KNOWN: Mutex<Option<HashMap<Vec<u8>, Handle>>> = Mutex::new(None);
        let known = || KNOWN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(&handle) = known().get_or_insert_default().get(code) {
            return Ok(handle);
        }
        let class = self.module.bind(py).getattr("Datatype")?;
        let handle = self.handle(self.datatype, &class.call_method1("fromcode", (String::from_utf8_lossy(code),))?)?;
        known().get_or_insert_default().insert(code.into(), handle);
        Ok(handle)
    }

    /// Makes an MPI call with the interpreter free for other threads, and raises its error.
    #[inline]
    pub fn call(&self, py: Python<'_>, call: impl FnOnce() -> c_int + Send) -> PyResult<()> {
        self.check(py, py.detach(call))
    }

    #[inline]
    pub fn check(&self, py: Python<'_>, code: c_int) -> PyResult<()> {
        if code == 0 { Ok(()) } else { Err(self.error(py, code)) }
    }

    #[cold]
    fn error(&self, py: Python<'_>, code: c_int) -> PyErr {
        self.objects.bind(py).call_method1("exception", (code,)).map_or_else(|failure| failure, PyErr::from_value)
    }

    /// The same for a call that makes a request. That keeps `buffers` alive.
    pub fn start<'py>(
        &self,
        py: Python<'py>,
        buffers: impl IntoPyObject<'py>,
        call: impl FnOnce(&mut Handle) -> c_int + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let request = self.module.bind(py).call_method0(pyo3::intern!(py, "Request"))?;
        let buffers = buffers.into_bound_py_any(py)?;
        let (fields, mut handle) = (self.place(self.request, &request)?.cast::<RequestFields>(), Handle::UNSET);
        self.call(py, || call(&mut handle))?;
        // SAFETY: the fields lie in the request, which no other thread has yet, and which owns a reference to its buffers.
        unsafe {
            (*fields).handle = handle;
            ffi::Py_DecRef(std::ptr::replace(&raw mut (*fields).buffers, buffers.into_ptr()));
        }
        Ok(request)
    }
}
