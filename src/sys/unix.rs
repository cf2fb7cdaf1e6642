//! Linux and macOS.

use std::ffi::CStr;
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};

pub(super) const SEND_FLAGS: libc::c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// Lets a server that restarts take its port back at once.
#[cfg(feature = "gateway")]
pub(crate) const REUSE_ADDRESS: bool = true;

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

/// Neither end passes to a program that the host starts.
pub(super) fn socket_pair() -> io::Result<(Socket, Socket)> {
    Socket::pair(Domain::UNIX, Type::STREAM, None)
}

pub(super) fn give_socket(socket: Socket) -> i64 {
    socket.into_raw_fd().into()
}

pub(super) fn borrow_socket(socket: i64) -> Option<ManuallyDrop<Socket>> {
    let descriptor = i32::try_from(socket).ok().filter(|it| *it >= 0)?;
    // SAFETY: it is not closed here, and the system checks it in every call.
    Some(ManuallyDrop::new(unsafe { Socket::from_raw_fd(descriptor) }))
}

/// macOS does not honour MSG_DONTWAIT in a send.
pub(super) fn prepare_for_waking(socket: &Socket) -> io::Result<()> {
    if cfg!(target_os = "macos") { socket.set_nonblocking(true) } else { Ok(()) }
}

/// The inode, length and ctime. Unlike mtime, that also moves when the permissions are mended.
#[cfg(feature = "gateway")]
pub(crate) fn file_stamp(metadata: &std::fs::Metadata) -> [u64; 4] {
    use std::os::unix::fs::MetadataExt;
    [metadata.ino(), metadata.len(), metadata.ctime() as u64, metadata.ctime_nsec() as u64]
}

/// Makes the names in it last through a crash.
#[cfg(feature = "gateway")]
pub(crate) fn sync_folder(path: &std::path::Path) -> io::Result<()> {
    std::fs::File::open(path)?.sync_all()
}
