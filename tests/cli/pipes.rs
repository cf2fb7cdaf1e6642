//! What `rmqctl receive` acknowledges when its stdout is a pipe, and how it takes signals.

use std::io::{PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use rmqcore::wire::v2::{AckMessageRequest, ChangeInvisibleDurationRequest, SendMessageRequest};

use crate::harness::{Fault, Proxy, eventually, message};
use crate::support::{fed, rmqctl};

fn client(proxy: &Proxy, line: &str) -> std::process::Command {
    let mut command =
        rmqctl(&format!("{line} --topic orders --set endpoints=http://{}", proxy.address()));
    command.args(["--set", "request-timeout=60s", "--set", "startup-timeout=60s"]);
    command
}

/// A proxy with 60 messages of four bytes a line, and `receive` on a pipe.
fn scene(flags: &str) -> (Proxy, Child, PipeReader) {
    let proxy = Proxy::start();
    proxy.put_together((100..160).map(|n| message("orders", &n.to_string(), n.to_string())));
    let (reader, writer) = std::io::pipe().unwrap();
    let child = client(&proxy, &format!("receive --group g {flags}")).stdout(writer).spawn();
    (proxy, child.unwrap(), reader)
}

fn acked(proxy: &Proxy) -> Vec<String> {
    let acks = proxy.seen::<AckMessageRequest>();
    acks.iter().flat_map(|ack| &ack.entries).map(|entry| entry.message_id.clone()).collect()
}

fn signal(child: &Child) {
    let kill = std::process::Command::new("kill").arg(child.id().to_string()).status();
    assert!(kill.unwrap().success());
}

#[test]
fn only_the_lines_that_the_reader_took_are_acknowledged() {
    let (proxy, mut child, mut reader) = scene("");
    let mut taken = [0; 8];
    reader.read_exact(&mut taken).unwrap();
    // The third line is in the pipe by now, and is kept invisible while it waits there.
    let renewal = proxy.wait_for::<ChangeInvisibleDurationRequest>(|_| true);
    drop(reader);
    assert!(child.wait().unwrap().success());
    assert_eq!((&taken, &*renewal.message_id), (b"100\n101\n", "102"));
    assert_eq!(acked(&proxy), ["100", "101"]);
    let release = proxy.seen::<ChangeInvisibleDurationRequest>().pop().unwrap();
    assert_eq!((&*release.message_id, release.suspend), ("102", Some(true)));
}

#[test]
fn a_socket_is_treated_as_a_pipe() {
    let proxy = Proxy::start();
    proxy.put_together((100..160).map(|n| message("orders", &n.to_string(), n.to_string())));
    let (mut reader, writer) = UnixStream::pair().unwrap();
    let mut child = client(&proxy, "receive --group g").stdout(OwnedFd::from(writer)).spawn();
    // One line, and the start of the next.
    reader.read_exact(&mut [0; 5]).unwrap();
    drop(reader);
    assert!(child.as_mut().unwrap().wait().unwrap().success());
    assert_eq!(acked(&proxy), ["100"]);
}

#[test]
fn it_ends_with_its_reader_though_no_further_message_comes() {
    let (proxy, mut child, mut reader) = scene("");
    reader.read_exact(&mut [0; 4 * 60]).unwrap();
    drop(reader);
    assert!(child.wait().unwrap().success());
    assert_eq!(acked(&proxy).len(), 60);
}

#[test]
fn with_batch_it_does_not_wait_for_the_reader() {
    let (proxy, mut child, _unread) = scene("--batch --count 60");
    assert!(child.wait().unwrap().success());
    assert_eq!(acked(&proxy).len(), 60);
}

#[test]
fn a_signal_releases_the_line_that_waits_and_its_echo_does_not_cut_the_close_short() {
    let (proxy, mut child, mut reader) = scene("");
    reader.read_exact(&mut [0; 2]).unwrap();
    let twice = format!("kill -TERM {0}; kill -INT {0}; sleep 0.05; kill -TERM {0}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &twice]).status().unwrap().success());
    assert!(child.wait().unwrap().success());
    assert_eq!(acked(&proxy), [""; 0]);
    proxy.wait_for::<ChangeInvisibleDurationRequest>(|it| it.suspend == Some(true));
}

#[test]
fn a_later_signal_ends_a_close_that_hangs() {
    let proxy = Proxy::start();
    proxy.fail_all::<SendMessageRequest>(Fault::Silence);
    let mut send = fed(client(&proxy, "send --set send-timeout=1h"), b"a\n");
    let mut child = send.stderr(Stdio::piped()).spawn().unwrap();
    proxy.wait_for_count::<SendMessageRequest>(1);
    eventually("the exit", || {
        signal(&child);
        std::thread::sleep(Duration::from_millis(300));
        child.try_wait().unwrap().is_some()
    });
    let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(stderr.contains("stopped by a second signal"), "{stderr}");
}

#[test]
fn send_reads_utf16_as_it_reads_utf8_and_other_bytes_as_they_are() {
    let text = "\u{feff}one\r\n订单 Ċ\r\nlast";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    let expected = ["one", "订单 Ċ", "last"].map(str::as_bytes);
    for (input, expected) in [
        (text.as_bytes(), &expected[..]),
        (&utf16(u16::to_le_bytes), &expected),
        (&utf16(u16::to_be_bytes), &expected),
        (b"\0\xff\xfe\n", &[b"\0\xff\xfe"]),
    ] {
        let proxy = Proxy::start();
        let mut send = fed(client(&proxy, "send --set buffer.max-messages=1"), input);
        assert!(send.output().unwrap().status.success());
        assert_eq!(Vec::from_iter(proxy.stored().iter().map(|it| &it.body[..])), expected);
    }
}
