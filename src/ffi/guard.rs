//! The one guard around every export: no panic crosses into the host, and errors go back by value.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::constants::{RMQ_FLAG_RETRIABLE, RMQ_OK};
use super::memory::write_fixed;
use super::types::rmq_error_t;
use crate::error::{Error, ErrorKind, Result};

pub(super) fn panicked() -> Error {
    Error::new(
        ErrorKind::Internal,
        "rmqcore panicked, which is a bug; standard error has the details",
    )
}

/// The `code`, `rocketmq_code` and `flags` that stand for `error` in every struct of the ABI.
pub(super) fn error_codes(error: &Error) -> (i32, i32, u32) {
    let flags = if error.is_retriable() { RMQ_FLAG_RETRIABLE } else { 0 };
    (error.kind() as i32, error.rocketmq_code().unwrap_or(0), flags)
}

pub(super) unsafe fn guard(detail: *mut rmq_error_t, call: impl FnOnce() -> Result<()>) -> i32 {
    let error = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err(panicked())).err();
    let (code, rocketmq_code, flags) = error.as_ref().map_or((RMQ_OK, 0, 0), error_codes);
    // Only the first layout is written, so `size` need not be read, nor even set.
    if !detail.is_null() {
        (&raw mut (*detail).code).write_unaligned(code);
        (&raw mut (*detail).rocketmq_code).write_unaligned(rocketmq_code);
        (&raw mut (*detail).flags).write_unaligned(flags);
        write_fixed(&raw mut (*detail).message, error.as_ref().map_or("", Error::message));
    }
    code
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn run(call: impl FnOnce() -> Result<()>) -> (i32, String) {
        let mut detail =
            rmq_error_t { size: 0, code: 0, rocketmq_code: 0, flags: 0, message: [1; 4080] };
        let code = unsafe { guard(&mut detail, call) };
        assert_eq!(code, detail.code);
        (code, unsafe { CStr::from_ptr(detail.message.as_ptr()) }.to_str().unwrap().to_owned())
    }

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(
            run(|| panic!("on purpose")),
            (ErrorKind::Internal as i32, panicked().to_string())
        );
    }

    #[test]
    fn a_long_message_is_cut_at_a_character() {
        let (_, message) = run(|| Err(Error::new(ErrorKind::Config, "订".repeat(2000))));
        assert_eq!(message, "订".repeat(1358) + "...");
    }
}
