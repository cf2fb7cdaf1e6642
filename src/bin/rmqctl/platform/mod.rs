//! What `rmqctl` does differently on each operating system.

use std::fs::OpenOptions;
use std::io;

use futures_util::stream::{self, BoxStream, StreamExt};

#[cfg(target_os = "linux")]
pub mod stdout_pipe;

/// Only Linux tells a writer what its reader has taken, so elsewhere a pipe counts as a file.
#[cfg(not(target_os = "linux"))]
pub mod stdout_pipe {
    pub fn is_stdout() -> bool {
        false
    }

    pub fn wait_until_empty() -> crate::output::Result {
        Ok(())
    }

    pub async fn reader_leaves() {
        std::future::pending().await
    }
}

pub type Signals = BoxStream<'static, ()>;

macro_rules! caught {
    ($signal:expr) => {{
        let mut signal = $signal?;
        stream::poll_fn(move |context| signal.poll_recv(context)).boxed()
    }};
}

/// SIGINT and SIGTERM, or Ctrl-C and Ctrl-Break.
pub fn requests_to_stop() -> io::Result<Signals> {
    #[cfg(unix)]
    let both = {
        use tokio::signal::unix::{SignalKind, signal};
        [caught!(signal(SignalKind::interrupt())), caught!(signal(SignalKind::terminate()))]
    };
    #[cfg(windows)]
    let both = {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        [caught!(ctrl_c()), caught!(ctrl_break())]
    };
    Ok(stream::select_all(both).boxed())
}

/// SIGHUP, which Windows lacks.
pub fn requests_to_reload() -> io::Result<Signals> {
    #[cfg(unix)]
    return Ok(caught!(tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())));
    #[cfg(windows)]
    return Ok(stream::pending().boxed());
}

/// On Windows a new file has the rights of its folder.
pub fn for_owner_only(options: &mut OpenOptions) -> &mut OpenOptions {
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(options, 0o600);
    options
}
