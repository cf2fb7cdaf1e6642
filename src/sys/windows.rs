//! Windows, which has no fork, no signal mask and no socket pair.

use std::io;
use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::windows::io::{FromRawSocket, IntoRawSocket};

use socket2::Socket;

pub(super) const SEND_FLAGS: std::ffi::c_int = 0;

/// Here it would let a second server listen on a port that is in use.
#[cfg(feature = "gateway")]
pub(crate) const REUSE_ADDRESS: bool = false;

pub(crate) fn fork_epoch() -> u32 {
    0
}

/// Every thread of ours starts through this, and outlives `FreeLibrary`. So it pins our code.
pub(crate) fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    const PIN_BY_ADDRESS: u32 = 1 | 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const (), module: *mut usize) -> i32;
    }
    // SAFETY: the address is in this module, and the last argument may be written.
    unsafe { GetModuleHandleExW(PIN_BY_ADDRESS, fork_epoch as *const (), &mut 0) };
    spawn()
}

/// The machine's name, which need not be ASCII.
pub(crate) fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}

/// A connection over loopback.
pub(super) fn socket_pair() -> io::Result<(Socket, Socket)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let writer = TcpStream::connect(listener.local_addr()?)?;
    writer.set_nodelay(true)?;
    loop {
        // Another program may have connected first.
        let (reader, peer) = listener.accept()?;
        if peer == writer.local_addr()? {
            return Ok((reader.into(), writer.into()));
        }
    }
}

pub(super) fn give_socket(socket: Socket) -> i64 {
    socket.into_raw_socket() as i64
}

pub(super) fn borrow_socket(socket: i64) -> Option<ManuallyDrop<Socket>> {
    let socket = u64::try_from(socket).ok()?;
    // SAFETY: it is not closed here, and the system checks it in every call.
    Some(ManuallyDrop::new(unsafe { Socket::from_raw_socket(socket) }))
}

/// No flag keeps one send from blocking.
pub(super) fn prepare_for_waking(socket: &Socket) -> io::Result<()> {
    socket.set_nonblocking(true)
}

/// What changes when a file is written or replaced.
#[cfg(feature = "gateway")]
pub(crate) fn file_stamp(metadata: &std::fs::Metadata) -> [u64; 4] {
    use std::os::windows::fs::MetadataExt;
    let attributes = metadata.file_attributes().into();
    [metadata.creation_time(), metadata.len(), metadata.last_write_time(), attributes]
}

/// A folder cannot be opened as a file, and NTFS journals the names in it.
#[cfg(feature = "gateway")]
pub(crate) fn sync_folder(_: &std::path::Path) -> io::Result<()> {
    Ok(())
}
