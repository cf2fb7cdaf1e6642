//! The lines of stdin, as bytes. Text with a byte order mark, as PowerShell writes, becomes UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

/// Sixteen times the body limit of a stock server.
const MAX_LINE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;
const MAX_BATCH_LINES: usize = 256;

/// A line without its ending, or why it cannot be had.
pub type Line = Result<Vec<u8>, String>;

/// Gives the lines that have arrived together. Reads on a thread of its own, which does not hold up
/// the exit as tokio's `stdin` would.
pub fn from_stdin() -> mpsc::Receiver<Vec<Line>> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(READ_BYTES, decoded(io::stdin().lock()));
        let mut arrived = Vec::new();
        loop {
            let line = next(&mut input);
            let is_last = !matches!(line, Ok(Some(_)));
            arrived.extend(
                line.unwrap_or_else(|cause| Some(Err(format!("cannot read stdin: {cause}")))),
            );
            if !is_last && arrived.len() < MAX_BATCH_LINES && input.buffer().contains(&b'\n') {
                continue;
            }
            if sender.blocking_send(std::mem::take(&mut arrived)).is_err() || is_last {
                return;
            }
        }
    });
    lines
}

/// The decoder waits for a fourth byte, which would hold up a short first line that has no mark.
fn decoded(mut input: impl BufRead + 'static) -> Box<dyn Read> {
    match input.fill_buf().ok().and_then(Encoding::for_bom) {
        Some(_) => Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
        ),
        None => Box::new(input),
    }
}

fn next(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    let limit = MAX_LINE_BYTES + "\r\n".len();
    if input.take(limit as u64).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    } else if line.len() == limit {
        input.skip_until(b'\n')?;
    }
    Ok(Some(match line.len() {
        ..=MAX_LINE_BYTES => Ok(line),
        _ => Err(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20)),
    }))
}
