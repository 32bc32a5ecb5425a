//! Device memory, played by `tests/shims/fake_device.c`: the CPU faults if it touches it.

use crate::harness::*;
use common_ucx::*;
use std::ffi::CStr;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

fn shim() -> &'static str {
    static PATH: OnceLock<String> = OnceLock::new();
    PATH.get_or_init(|| {
        let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/fake_device.so");
        if role().is_none() {
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/shims/fake_device.c");
            let mut compile = Command::new("cc");
            compile.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, source, "-ldl"]);
            compile.args(option_env!("OSC_UCX_WITH_UCX").map(|prefix| format!("-isystem{prefix}/include")));
            assert!(compile.status().unwrap().success());
        }
        library.into()
    })
}

/// Runs `body` on each transport, and with each answer that UCX's memory type cache can give.
fn with_device(body: impl FnOnce()) {
    let preload = ("LD_PRELOAD", shim());
    let (off, unsure) = (("FAKE_DEVICE_CACHE", "off"), ("FAKE_DEVICE_CACHE", "unknown"));
    isolated(&[&[preload, SHM[0]], &[preload, TCP[0]], &[preload, SHM[0], off], &[preload, TCP[0], unsure]], body);
}

fn symbol(name: &CStr) -> *mut std::ffi::c_void {
    // SAFETY: a string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

fn device_alloc(len: usize) -> *mut u8 {
    // SAFETY: the shim's signature.
    unsafe { std::mem::transmute::<*mut _, extern "C" fn(usize) -> *mut u8>(symbol(c"fake_device_alloc"))(len) }
}

fn device_contents(device: *const u8, len: usize) -> Vec<u8> {
    type Read = extern "C" fn(*mut u8, *const u8, usize);
    let mut host = vec![0; len];
    // SAFETY: the shim's signature, and buffers of that length.
    unsafe { std::mem::transmute::<*mut _, Read>(symbol(c"fake_device_read"))(host.as_mut_ptr(), device, len) };
    host
}

#[test]
fn device_memory_is_told_from_host_memory() {
    with_device(|| {
        let (pool, device, host) = (Pool::new(Config::tuned()).unwrap(), device_alloc(100), [0u8; 8]);
        assert!(pool.supports_device_memory());
        assert!(pool.is_device(device, 100) && pool.is_device(device.wrapping_add(99), 1));
        assert!(!pool.is_device(host.as_ptr(), 8) && !pool.is_device(b"constant".as_ptr(), 8));
        assert!(!pool.is_device(std::ptr::null(), 0));
        // SAFETY: the kernel checks the address.
        assert_eq!(unsafe { libc::access(device.cast(), 0) }, -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EFAULT), "the CPU cannot read it");
    });
}

#[test]
fn copies_work_inside_a_handler_and_progress_nothing_else() {
    with_device(|| {
        let (origin, target) = (Pool::new(Config::tuned()).unwrap(), Pool::new(Config::tuned()).unwrap());
        let (device, copied) = (device_alloc(1 << 20) as usize + 1, Arc::new(Mutex::new(Vec::new())));
        let (pool, results) = (target.clone(), copied.clone());
        let through_device = move |_: &[u8], data: &[u8]| {
            let (mut results, mut back) = (results.try_lock().expect("no other handler runs"), vec![0; data.len()]);
            // SAFETY: the device buffer is large enough.
            unsafe { pool.copy_to_device(device as _, data).and(pool.copy_from_device(&mut back, device as _)) }
                .unwrap();
            results.push(back == data && device_contents(device as _, data.len()) == data);
        };
        target.set_handler(0, through_device).unwrap();
        let peer = connect(&origin, 1, &target);
        [0, 1, 8, 5000, 900_000].into_iter().for_each(|len| peer.send(0, &[], &pattern(len, len)).unwrap());
        until(|| origin.progress() + target.progress() == 0 && copied.lock().unwrap().len() == 5);
        assert_eq!(*copied.lock().unwrap(), [true; 5]);
        target.shutdown();
    });
}

#[test]
fn device_memory_serves_as_origin_and_as_target() {
    with_device(|| {
        const LEN: usize = 200_000;
        let (pair, data) = (Pair::new(), pattern(LEN, 1));
        let [window, source, result] = [LEN; 3].map(device_alloc);
        // SAFETY: the device buffers are never freed.
        unsafe {
            let memory = pair.target.map(window, LEN, MapOptions::default()).unwrap();
            assert_eq!((memory.memory_type(), memory.as_ptr()), (MemoryType::CUDA, window));
            let remote = RemoteMemory::new(pair.peer.clone(), memory.packed_key()).unwrap();
            pair.origin.copy_to_device(source, &data).unwrap();
            remote.put_nb(source, LEN, remote.address(), None).unwrap();
            pair.flush();
            remote.get_nb(result, LEN, remote.address(), None).unwrap().wait(&mut pair.serve()).unwrap();
        }
        assert!(device_contents(window, LEN) == data && device_contents(result, LEN) == data);
    });
}
