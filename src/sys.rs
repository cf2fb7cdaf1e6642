//! Everything that is specific to the operating system.

#[cfg(not(unix))]
compile_error!("rmqcore has been ported to Unix only");

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

static FORK_EPOCH: AtomicU32 = AtomicU32::new(0);

/// A number that changes in the child of every `fork`. Takes no lock.
pub(crate) fn fork_epoch() -> u32 {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORK_EPOCH.fetch_add(1, Ordering::Relaxed);
    }
    // Not a `Once`: a fork in the middle of one would block the child for good. Threads that race
    // here hook twice, which only makes the epoch step by two.
    if !HOOKED.load(Ordering::Acquire) {
        // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        HOOKED.store(true, Ordering::Release);
    }
    FORK_EPOCH.load(Ordering::Relaxed)
}

/// A static that each forked child makes anew, leaving its parent's copy untouched.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u32, T)>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()) }
    }

    pub(crate) fn get(&self) -> &T {
        let epoch = fork_epoch();
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: a published pointer came from `Box::into_raw` and is never freed.
            if let Some((made_in, value)) = unsafe { seen.as_ref() }
                && *made_in == epoch
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((epoch, T::default())));
            let swap =
                self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: another thread won, so `fresh` was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// Runs `spawn` with asynchronous signals blocked, so that threads it starts inherit that mask.
pub(crate) fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set was filled in by `pthread_sigmask`.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    let mut blocked = MaybeUninit::uninit();
    let mut before = MaybeUninit::zeroed();
    // SAFETY: both sets are valid for writing, and are initialized before they are read.
    let _restore = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // Faults must still reach the host's crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    spawn()
}

/// The machine's name, which need not be ASCII.
pub(crate) fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the final NUL in place.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// Our own duplicate of a host's socket, written to wake its event loop.
pub(crate) struct WakeSocket(OwnedFd);

impl WakeSocket {
    pub(crate) fn duplicate(socket: i64) -> io::Result<Self> {
        let socket =
            i32::try_from(socket).map_err(|_| io::Error::from_raw_os_error(libc::EBADF))?;
        // SAFETY: `fcntl` checks the descriptor, and what it returns is ours alone.
        let copy = match unsafe { libc::fcntl(socket, libc::F_DUPFD_CLOEXEC, 0) } {
            -1 => return Err(io::Error::last_os_error()),
            copy => unsafe { OwnedFd::from_raw_fd(copy) },
        };
        // A pipe would raise SIGPIPE, so it is refused here rather than never woken.
        let mut kind: libc::c_int = 0;
        let mut size = size_of::<libc::c_int>() as libc::socklen_t;
        // SAFETY: `kind` and `size` describe one writable int.
        match unsafe {
            libc::getsockopt(
                copy.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_TYPE,
                (&raw mut kind).cast::<libc::c_void>(),
                &mut size,
            )
        } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(Self(copy)),
        }
    }

    /// Never blocks and raises no signal. A full socket is already readable, so errors are moot.
    pub(crate) fn wake(&self) {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the descriptor is open and the buffer is one byte long.
        unsafe { libc::send(self.0.as_raw_fd(), [1u8].as_ptr().cast(), 1, flags) };
    }
}
