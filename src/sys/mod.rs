//! Everything that is specific to the operating system. `unix` and `windows` have the same items.

#[cfg(not(all(any(unix, windows), target_pointer_width = "64")))]
compile_error!("rmqcore needs a 64-bit Linux, macOS or Windows");

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use socket2::Socket;

#[cfg(feature = "gateway")]
pub(crate) use self::platform::{REUSE_ADDRESS, file_stamp, sync_folder};
pub(crate) use self::platform::{fork_epoch, host_name, with_signals_blocked};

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

/// Our own duplicate of a host's socket, written to wake its event loop.
pub(crate) struct WakeSocket(Socket);

impl WakeSocket {
    /// A connected pair, for the host to own: the end to read, and the end to write.
    pub(crate) fn pair() -> io::Result<[i64; 2]> {
        let (reader, writer) = platform::socket_pair()?;
        writer.set_nonblocking(true)?;
        Ok([reader, writer].map(platform::give_socket))
    }

    pub(crate) fn duplicate(socket: i64) -> io::Result<Self> {
        let copy = borrow(socket)?.try_clone()?;
        platform::prepare_for_waking(&copy).map(|()| Self(copy))
    }

    /// Never blocks and raises no signal. A full socket is already readable, so errors are moot.
    pub(crate) fn wake(&self) {
        let _ = self.0.send_with_flags(&[1], platform::SEND_FLAGS);
    }

    /// Blocks until a byte comes, and takes what has come. False once the other end is closed.
    pub(crate) fn wait(reader: i64) -> io::Result<bool> {
        loop {
            match (&*borrow(reader)?).read(&mut [0; 256]) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                read => return read.map(|count| count > 0),
            }
        }
    }

    /// Closing alone would not end a wait while a queue or a forked child has a duplicate.
    pub(crate) fn close(socket: i64) -> io::Result<()> {
        let socket = ManuallyDrop::into_inner(borrow(socket)?);
        let _ = socket.shutdown(std::net::Shutdown::Write);
        Ok(())
    }
}

/// A pipe would raise SIGPIPE, so all but sockets are refused here.
fn borrow(socket: i64) -> io::Result<ManuallyDrop<Socket>> {
    let socket = platform::borrow_socket(socket).ok_or(io::ErrorKind::InvalidInput)?;
    socket.r#type().map(|_| socket)
}
