//! A long link on loopback: a TCP relay that delays each direction by half the round trip.
//!
//! It prints its address. Each line of stdin is the round trip from then on, in milliseconds, and is
//! answered with the bytes that it has carried upstream.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::Result;

const READ_BYTES: usize = 64 << 10;
/// Far more than HTTP/2 flow control lets be in transit, so it limits no rate.
const CHUNKS_IN_TRANSIT: usize = 4096;

static ROUND_TRIP_MS: AtomicU64 = AtomicU64::new(0);

pub async fn run(upstream: &str) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let carried = Arc::new(AtomicUsize::new(0));
    let reported = carried.clone();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(std::io::Result::ok) {
            ROUND_TRIP_MS.store(line.parse().expect("milliseconds"), Ordering::Relaxed);
            println!("{}", reported.load(Ordering::Relaxed));
        }
        std::process::exit(0);
    });
    loop {
        let (client, _) = listener.accept().await?;
        let server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.into_split();
        let (from_server, to_server) = server.into_split();
        tokio::spawn(carry(from_client, to_server, carried.clone()));
        tokio::spawn(carry(from_server, to_client, Arc::default()));
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, carried: Arc<AtomicUsize>) {
    let (in_transit, mut arrivals) = mpsc::channel::<(Instant, Vec<u8>)>(CHUNKS_IN_TRANSIT);
    tokio::spawn(async move {
        while let Some((due, chunk)) = arrivals.recv().await {
            // A timer would round no delay up to a millisecond.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    });
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(size @ 1..) = from.read(&mut buffer).await {
        carried.fetch_add(size, Ordering::Relaxed);
        let delay = Duration::from_millis(ROUND_TRIP_MS.load(Ordering::Relaxed)) / 2;
        if in_transit.send((Instant::now() + delay, buffer[..size].into())).await.is_err() {
            return;
        }
    }
}
