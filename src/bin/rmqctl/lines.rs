//! The lines of stdin, as bytes.

use std::io::{self, BufRead, Read};

use tokio::sync::mpsc;

/// Sixteen times the body limit of a stock server.
const MAX_LINE_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A line without its ending, or why it cannot be had.
pub type Line = Result<Vec<u8>, String>;

/// Reads on a thread of its own, which does not hold up the exit as tokio's `stdin` would.
pub fn from_stdin() -> mpsc::Receiver<Line> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        let mut prefix = BYTE_ORDER_MARK;
        loop {
            let line = match next(&mut input, std::mem::take(&mut prefix)) {
                Ok(Some(line)) => line,
                Ok(None) => return,
                Err(cause) => {
                    let _ = sender.blocking_send(Err(format!("cannot read stdin: {cause}")));
                    return;
                }
            };
            if sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    lines
}

fn next(input: &mut impl BufRead, prefix: &[u8]) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    let limit = MAX_LINE_BYTES + prefix.len() + "\r\n".len();
    if input.take(limit as u64).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    } else if line.len() == limit {
        input.skip_until(b'\n')?;
    }
    if line.starts_with(prefix) {
        line.drain(..prefix.len());
    }
    Ok(Some(match line.len() {
        ..=MAX_LINE_BYTES => Ok(line),
        _ => Err(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20)),
    }))
}
