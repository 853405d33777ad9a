//! Answers Prometheus over HTTP.

use std::io;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::monitor::events;

const MAX_SCRAPES: usize = 32;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// `metrics` gives their text.
pub async fn serve(listener: TcpListener, metrics: impl Fn() -> String + Clone + Send + 'static) {
    let mut scrapes = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(scrapes.spawn(timeout(SCRAPE_TIMEOUT, answer(socket, metrics.clone())))),
            Err(error) => {
                events::accept_failed(&error);
                sleep(Duration::from_millis(100)).await;
            }
        }
        if scrapes.len() >= MAX_SCRAPES {
            scrapes.join_next().await;
        }
    }
}

/// One request for each connection. Its headers are passed over and no body is read.
async fn answer(mut socket: TcpStream, metrics: impl Fn() -> String) -> io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let (outcome, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => ("200 OK", metrics()),
        _ => ("404 Not Found", "graphfeed answers only GET /metrics\n".to_owned()),
    };
    let (kind, length) = (prometheus_text::CONTENT_TYPE, body.len());
    let head = format!("HTTP/1.1 {outcome}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close");
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}
