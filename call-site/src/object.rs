//! The loaded file that holds an address.

use std::ffi::CStr;
use std::mem::MaybeUninit;

pub struct Object {
    pub file: String,
    /// What the loader has added to the file's own addresses.
    pub bias: usize,
    pub is_executable: bool,
}

impl Object {
    /// `address` is that of code which stays loaded meanwhile, as a frame of this thread does.
    pub fn holding(address: usize) -> Option<Self> {
        let found = loaded(address)?;
        // SAFETY: a loaded file has a name, and starts with its ELF header. Asking for the vector has no conditions.
        let (name, kind, entry) = unsafe {
            let header = found.dli_fbase.cast::<libc::Elf64_Ehdr>();
            (CStr::from_ptr(found.dli_fname), (*header).e_type, libc::getauxval(libc::AT_ENTRY))
        };
        let is_executable = loaded(entry as usize).is_some_and(|program| program.dli_fbase == found.dli_fbase);
        // The loader knows the executable only by `argv[0]`.
        let path = is_executable.then(std::env::current_exe).and_then(Result::ok);
        let file = path.map_or_else(|| name.to_string_lossy().into(), |path| path.to_string_lossy().into());
        Some(Self { file, bias: if kind == libc::ET_EXEC { 0 } else { found.dli_fbase.addr() }, is_executable })
    }
}

fn loaded(address: usize) -> Option<libc::Dl_info> {
    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: any address may be asked about, and zeros are a valid answer.
    let found = unsafe {
        libc::dladdr(std::ptr::without_provenance(address), found.as_mut_ptr());
        found.assume_init()
    };
    (!found.dli_fname.is_null()).then_some(found)
}
