#![no_main]

use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStrExt;

// Linked for the C driver that build.rs puts in it, and for the exports that this calls.
use rmqcore_fuzz as _;

unsafe extern "C" {
    fn run_calls(folder: *const c_char, input: *const u8, length: usize);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let root = tempfile::tempdir().unwrap();
    let folder = CString::new(root.path().as_os_str().as_bytes()).unwrap();
    // SAFETY: both pointers are valid for the call, which keeps neither.
    unsafe { run_calls(folder.as_ptr(), input.as_ptr(), input.len()) };
});
