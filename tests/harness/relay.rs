//! A bad network between clients and a server. It reads HTTP/2's frame headers, so it is for
//! plaintext only.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use bytes::BufMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::lock;
use super::wait::{Wait, spawn};

const PREFACE_SIZE: usize = 24;
const HEADER_SIZE: usize = 9;
const DATA: u8 = 0;
const GOAWAY: u8 = 7;
const FOR_GOOD: Duration = Duration::from_secs(24 * 3600);

/// What the relay does to the connections that are open. New ones are sound.
#[derive(Clone, Debug, PartialEq)]
pub enum Harm {
    /// A TCP reset to both sides.
    Reset,
    /// A reset in the middle of the second data frame to come from the server.
    CutReply,
    /// Nothing passes for this long.
    Stall(Duration),
    /// Nothing passes again, and neither side is told.
    Freeze,
    /// Replies pass, but no request does.
    LoseRequests,
    /// Requests pass, but no reply does.
    LoseReplies,
    /// The client reads the end of the stream, and can still write.
    HalfCloseClient,
    /// The server does.
    HalfCloseServer,
    /// For this long, each frame takes a few milliseconds.
    Delay(Duration),
    /// The client is told to start no more calls. Those that the server has may finish.
    GoAway,
    /// These bytes go to the client, between two frames.
    Inject(Vec<u8>),
}

/// One HTTP/2 frame, with no flags.
pub fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_uint(payload.len() as u64, 3);
    frame.put_slice(&[kind, 0]);
    frame.put_u32(stream);
    frame.put_slice(payload);
    frame
}

pub struct Relay {
    address: SocketAddr,
    harms: broadcast::Sender<Harm>,
    _accepting: AbortOnDropHandle<()>,
}

impl Relay {
    pub fn start(server: &str) -> Self {
        let server: SocketAddr = server.parse().unwrap();
        assert!(server.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").wait().unwrap();
        let (address, harms) = (listener.local_addr().unwrap(), broadcast::Sender::new(16));
        let source = harms.clone();
        let accepting = spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, server, source.subscribe()));
            }
        });
        Self { address, harms, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// The value for `endpoints`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    pub fn harm(&self, harm: Harm) {
        let _ = self.harms.send(harm);
    }
}

/// The state of one direction.
#[derive(Clone, Copy)]
struct Way {
    held_until: Instant,
    slow_until: Instant,
    newest_stream: u32,
    /// Later streams are dropped, as a server that has sent GOAWAY ignores them.
    last_stream: u32,
    data_frames_until_cut: Option<u8>,
}

/// `None` ends the stream.
type Chunk = Option<Vec<u8>>;

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    mut harms: broadcast::Receiver<Harm>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut preface = [0; PREFACE_SIZE];
    client.read_exact(&mut preface).await?;
    server.write_all(&preface).await?;

    let now = Instant::now();
    let way = Way {
        held_until: now,
        slow_until: now,
        newest_stream: 0,
        last_stream: u32::MAX,
        data_frames_until_cut: None,
    };
    let (up, down) = (Mutex::new(way), Mutex::new(way));
    let ((to_server, for_server), (to_client, for_client)) = (mpsc::channel(8), mpsc::channel(8));
    let obey = async {
        while let Ok(harm) = harms.recv().await {
            let both = |edit: &dyn Fn(&mut Way)| [&up, &down].map(|way| edit(&mut lock(way)));
            let now = Instant::now();
            match harm {
                Harm::Reset => break,
                Harm::CutReply => lock(&down).data_frames_until_cut = Some(1),
                Harm::Stall(time) => {
                    _ = both(&|way| way.held_until = way.held_until.max(now + time))
                }
                Harm::Freeze => _ = both(&|way| way.held_until = now + FOR_GOOD),
                Harm::LoseRequests => lock(&up).held_until = now + FOR_GOOD,
                Harm::LoseReplies => lock(&down).held_until = now + FOR_GOOD,
                Harm::Delay(time) => _ = both(&|way| way.slow_until = now + time),
                Harm::HalfCloseClient => _ = to_client.send(None).await,
                Harm::HalfCloseServer => _ = to_server.send(None).await,
                Harm::Inject(bytes) => _ = to_client.send(Some(bytes)).await,
                Harm::GoAway => {
                    let last = lock(&up).take_no_more_streams();
                    let payload = [last.to_be_bytes(), [0; 4]].concat();
                    let _ = to_client.send(Some(frame(GOAWAY, 0, &payload))).await;
                }
            }
        }
        Err::<(), _>(io::Error::from(io::ErrorKind::ConnectionReset))
    };
    let ((from_client, client_side), (from_server, server_side)) = (client.split(), server.split());
    let pass = async {
        tokio::try_join!(
            read_frames(from_client, &up, &to_server),
            write_frames(server_side, &up, for_server),
            read_frames(from_server, &down, &to_client),
            write_frames(client_side, &down, for_client),
        )
    };
    let outcome = tokio::select! {
        outcome = obey => outcome,
        outcome = pass => outcome.map(drop),
    };
    if outcome.is_err() {
        client.set_zero_linger()?;
        server.set_zero_linger()?;
    }
    outcome
}

impl Way {
    /// Returns the last one taken.
    fn take_no_more_streams(&mut self) -> u32 {
        self.last_stream = self.newest_stream;
        self.last_stream
    }

    fn lets_pass(&mut self, stream: u32) -> bool {
        self.newest_stream = self.newest_stream.max(stream.min(self.last_stream));
        stream <= self.last_stream
    }

    fn is_cut_in(&mut self, frame: &[u8]) -> bool {
        let Some(left) = self.data_frames_until_cut.filter(|_| frame[3] == DATA) else {
            return false;
        };
        self.data_frames_until_cut = left.checked_sub(1);
        left == 0
    }
}

async fn read_frames(
    source: ReadHalf<'_>,
    way: &Mutex<Way>,
    sink: &mpsc::Sender<Chunk>,
) -> io::Result<()> {
    let mut source = BufReader::new(source);
    let mut header = [0; HEADER_SIZE];
    while source.read_exact(&mut header).await.is_ok() {
        let [a, b, c, _, _, stream @ ..] = header;
        let mut frame = header.to_vec();
        frame.resize(HEADER_SIZE + u32::from_be_bytes([0, a, b, c]) as usize, 0);
        if source.read_exact(&mut frame[HEADER_SIZE..]).await.is_err() {
            break;
        }
        if lock(way).lets_pass(u32::from_be_bytes(stream)) {
            // After a half-close nobody takes it.
            let _ = sink.send(Some(frame)).await;
        }
    }
    let _ = sink.send(None).await;
    Ok(())
}

async fn write_frames(
    mut sink: WriteHalf<'_>,
    way: &Mutex<Way>,
    mut chunks: mpsc::Receiver<Chunk>,
) -> io::Result<()> {
    loop {
        let chunk = chunks.recv().await.flatten();
        let Way { held_until, slow_until, .. } = *lock(way);
        if Instant::now() < held_until {
            sleep_until(held_until).await;
        }
        if Instant::now() < slow_until {
            sleep(Duration::from_millis(3)).await;
        }
        let Some(frame) = chunk else { return sink.shutdown().await };
        if lock(way).is_cut_in(&frame) {
            sink.write_all(&frame[..frame.len() / 2]).await?;
            // A reset would throw away what the client has not read.
            sleep(Duration::from_millis(20)).await;
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        sink.write_all(&frame).await?;
    }
}
