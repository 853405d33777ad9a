//! Answers Prometheus over HTTP.

use std::future::ready;
use std::time::Duration;

use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::monitor::events;

const MAX_SCRAPES: usize = 32;
const MAX_REQUEST_BYTES: usize = 64 << 10;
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

/// Answers one request, even if the client has closed its sending half, as `nc` does. No body is read.
async fn answer(socket: TcpStream, metrics: impl Fn() -> String) -> hyper::Result<()> {
    let respond = service_fn(move |request: Request<_>| {
        let (status, body) = match (request.method().as_str(), request.uri().path()) {
            ("GET", "/metrics") => (200, metrics()),
            _ => (404, "graphfeed answers only GET /metrics\n".to_owned()),
        };
        ready(Response::builder().status(status).header("Content-Type", prometheus_text::CONTENT_TYPE).body(body))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_header_size(MAX_REQUEST_BYTES).title_case_headers(true);
    server.serve_connection(TokioIo::new(socket), respond).await
}
