//! Stdout, when it is a pipe. A write to one succeeds while nobody reads, so only the pipe's being
//! empty shows that the reader has a line. A socket counts too: Node.js and ksh use them as pipes.

use std::io::stdout;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::ioctl_fionread;
use rustix::ioctl::{Getter, Opcode, ioctl};

use crate::output::{Failure, Result};

/// No event tells that a pipe has become empty, so it is checked at intervals that grow to this.
const MAX_PAUSE: Duration = Duration::from_millis(20);
const MIN_PAUSE: Duration = Duration::from_micros(50);
const READER_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub fn is_stdout() -> bool {
    matches!(stdout_type(), Some(FileType::Fifo | FileType::Socket))
}

fn stdout_type() -> Option<FileType> {
    fstat(stdout()).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
}

/// Blocks until the reader has taken all that was written, or has gone without it.
pub fn wait_until_empty() -> Result {
    let (mut pause, is_socket) = (MIN_PAUSE, stdout_type() == Some(FileType::Socket));
    loop {
        // In this order, since a reader may take the last line and leave at once.
        let (has_reader, unread) = (has_reader(), unread_bytes(is_socket));
        match unread.map_err(|cause| Failure::Failed(format!("cannot watch stdout: {cause}")))? {
            // A socket's reader that leaves discards what is unread, and that shows as an error.
            0 if is_socket && events().contains(PollFlags::ERR) => {
                return Err(Failure::OutputClosed);
            }
            0 => return Ok(()),
            _ if has_reader => std::thread::sleep(pause),
            _ => return Err(Failure::OutputClosed),
        }
        pause = MAX_PAUSE.min(pause * 2);
    }
}

/// Returns once nobody can read any more.
pub async fn reader_leaves() {
    while has_reader() {
        tokio::time::sleep(READER_CHECK_INTERVAL).await;
    }
}

#[allow(unsafe_code)]
fn unread_bytes(is_socket: bool) -> rustix::io::Result<u64> {
    if !is_socket {
        return ioctl_fionread(stdout());
    }
    // SAFETY: TIOCOUTQ writes one int.
    unsafe { ioctl(stdout(), Getter::<{ libc::TIOCOUTQ as Opcode }, u32>::new()) }.map(u64::from)
}

fn has_reader() -> bool {
    !events().intersects(PollFlags::ERR | PollFlags::HUP)
}

fn events() -> PollFlags {
    let stdout = stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    watched[0].revents()
}
