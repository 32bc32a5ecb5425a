//! Asks the Python interpreter of this process, if it has one, for the line that this thread runs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::sync::LazyLock;

use crate::Site;

type Object = *mut c_void;

/// Functions of CPython's stable ABI. Nothing links the interpreter, so they are looked up.
macro_rules! interpreter {
    ($($name:ident: $type:ty,)*) => {
        #[allow(non_snake_case)]
        struct Interpreter { $($name: $type,)* }

        static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(|| Some(Interpreter {$(
            // SAFETY: the name ends in a zero byte, and the type is the one that CPython documents for it.
            $name: unsafe {
                let address = libc::dlsym(libc::RTLD_DEFAULT, concat!(stringify!($name), "\0").as_ptr().cast());
                transmute_copy::<_, Option<$type>>(&address)?
            },
        )*}));
    };
}

interpreter! {
    Py_IsInitialized: unsafe extern "C" fn() -> c_int,
    PyGILState_GetThisThreadState: unsafe extern "C" fn() -> Object,
    PyGILState_Ensure: unsafe extern "C" fn() -> c_int,
    PyGILState_Release: unsafe extern "C" fn(c_int),
    PyErr_Fetch: unsafe extern "C" fn(&mut Object, &mut Object, &mut Object),
    PyErr_Restore: unsafe extern "C" fn(Object, Object, Object),
    PyEval_GetFrame: unsafe extern "C" fn() -> Object,
    PyFrame_GetLineNumber: unsafe extern "C" fn(Object) -> c_int,
    PyFrame_GetCode: unsafe extern "C" fn(Object) -> Object,
    PyObject_GetAttrString: unsafe extern "C" fn(Object, *const c_char) -> Object,
    PyUnicode_AsUTF8AndSize: unsafe extern "C" fn(Object, *mut isize) -> *const c_char,
    Py_DecRef: unsafe extern "C" fn(Object),
}

pub fn current_line() -> Option<Site> {
    let python = INTERPRETER.as_ref()?;
    // SAFETY: the interpreter runs and knows this thread, and its lock is held for the calls that need it. An exception
    // that is on its way is put aside meanwhile.
    unsafe {
        if (python.Py_IsInitialized)() == 0 || (python.PyGILState_GetThisThreadState)().is_null() {
            return None;
        }
        let lock = (python.PyGILState_Ensure)();
        let [mut kind, mut value, mut trace] = [std::ptr::null_mut(); 3];
        (python.PyErr_Fetch)(&mut kind, &mut value, &mut trace);
        let frame = (python.PyEval_GetFrame)();
        let site = (!frame.is_null()).then(|| {
            let code = (python.PyFrame_GetCode)(frame);
            let file = python.text(code, c"co_filename").unwrap_or_default();
            let function = python.text(code, c"co_name");
            (python.Py_DecRef)(code);
            Site { file, line: Some((python.PyFrame_GetLineNumber)(frame) as u32), address: 0, function }
        });
        (python.PyErr_Restore)(kind, value, trace);
        (python.PyGILState_Release)(lock);
        site
    }
}

impl Interpreter {
    /// # Safety
    /// The caller holds the interpreter's lock, and a reference to `object`.
    unsafe fn text(&self, object: Object, attribute: &CStr) -> Option<String> {
        // SAFETY: as the caller promises. The bytes live as long as the attribute's value.
        unsafe {
            let value = Some((self.PyObject_GetAttrString)(object, attribute.as_ptr())).filter(|v| !v.is_null())?;
            let bytes = (self.PyUnicode_AsUTF8AndSize)(value, std::ptr::null_mut());
            let text = (!bytes.is_null()).then(|| CStr::from_ptr(bytes).to_string_lossy().into());
            (self.Py_DecRef)(value);
            text
        }
    }
}
