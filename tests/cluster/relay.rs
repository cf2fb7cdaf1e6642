//! A slow uplink to the proxy.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};

/// Listens on loopback until the test ends, and limits what each connection sends to `target`.
pub async fn throttled(target: String, bytes_per_second: u32) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let proxy = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(relay(client, proxy, bytes_per_second));
        }
    });
    address
}

async fn relay(client: TcpStream, proxy: TcpStream, bytes_per_second: u32) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    proxy.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_proxy, mut to_proxy) = proxy.into_split();
    tokio::spawn(async move { copy(&mut from_proxy, &mut to_client).await });
    let mut chunk = vec![0; 256 << 10];
    while let size @ 1.. = from_client.read(&mut chunk).await? {
        tokio::time::sleep(Duration::from_secs(size as u64) / bytes_per_second).await;
        to_proxy.write_all(&chunk[..size]).await?;
    }
    Ok(())
}
