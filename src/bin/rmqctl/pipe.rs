//! Stdout, when it is a pipe. A write to one succeeds while nobody reads, so only the pipe's being
//! empty shows that the reader has a line.

use std::io::stdout;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::ioctl_fionread;

use crate::failure::{Failure, Outcome};

/// No event tells that a pipe has become empty, so it is checked at intervals that grow to this.
const MAX_PAUSE: Duration = Duration::from_millis(20);
const MIN_PAUSE: Duration = Duration::from_micros(50);
const READER_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub fn is_stdout() -> bool {
    fstat(stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
}

/// Blocks until the reader has taken all that was written, or has gone without it.
pub fn wait_until_empty() -> Outcome {
    let mut pause = MIN_PAUSE;
    loop {
        // In this order, since a reader may take the last line and leave at once.
        let (has_reader, unread) = (has_reader(), ioctl_fionread(stdout()));
        match unread.map_err(|cause| Failure::Failed(format!("cannot watch stdout: {cause}")))? {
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

fn has_reader() -> bool {
    let stdout = stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    !watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
