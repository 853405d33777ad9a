//! One client's connection, from its greeting to its end.

mod feed;
mod job;
mod link;
mod place;
mod slots;
mod tables;
mod trainer;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::timeout;

use self::link::{Fault, Link};
use super::{Daemon, events, operator, status};
use crate::channel::{ErrorKind, Refusal, Reply, Request, encode_line};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For a last answer. Operators' commands read at once.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(10);

/// The process at the other end, as the kernel tells it.
#[derive(Clone, Copy)]
struct Peer {
    uid: u32,
    /// 0 if it is in another pid namespace.
    pid: i32,
}

/// Serves a connection. One that is `over_limit` may not train, but may still ask for the status.
pub async fn serve(daemon: Arc<Daemon>, socket: UnixStream, over_limit: bool) {
    let Ok(credentials) = socket.peer_cred() else { return };
    let peer = Peer { uid: credentials.uid(), pid: credentials.pid().unwrap_or(0) };
    let mut link = Link::new(socket);
    let last_word = match converse(&daemon, &mut link, peer, over_limit).await {
        Ok(None) | Err(Fault::Gone) => return,
        Ok(Some(answer)) => answer,
        Err(Fault::Refused(refusal)) => {
            events::client_refused(peer.uid, peer.pid, &refusal);
            Reply::Error(refusal)
        }
    };
    timeout(FAREWELL_TIMEOUT, link.send(&last_word)).await.ok();
}

async fn converse(daemon: &Arc<Daemon>, link: &mut Link, peer: Peer, over_limit: bool) -> Result<Option<Reply>, Fault> {
    let silent = |_| ErrorKind::Protocol.because(format!("no greeting came within {GREETING_TIMEOUT:?}"));
    match timeout(GREETING_TIMEOUT, link.receive()).await.map_err(silent)?? {
        Request::Hello(_) if over_limit => Err(too_many(daemon).into()),
        Request::Hello(hello) => trainer::serve(daemon, link, &hello, peer).await.map(|()| None),
        Request::Status { .. } => Ok(Some(Reply::Status { report: json!(status::report(daemon, Some(peer.uid))) })),
        Request::Reload { .. } => {
            let report = link.with_heartbeat(daemon, "the reload", operator::reload(daemon)).await?;
            Ok(Some(Reply::Reloaded { report: json!(report) }))
        }
        _ => Err(ErrorKind::Protocol.because("the first message must be `hello`, `status` or `reload`").into()),
    }
}

/// Says why a connection is not even heard, if that takes no waiting.
pub fn turn_away(daemon: &Daemon, socket: &UnixStream) {
    if let Ok(line) = encode_line(&Reply::Error(too_many(daemon))) {
        rustix::net::send(socket, &line, rustix::net::SendFlags::NOSIGNAL).ok();
    }
}

fn too_many(daemon: &Daemon) -> Refusal {
    let limit = daemon.settings().max_connections;
    ErrorKind::Limit.because(format!("the daemon is at its limit of {limit} connections; raise `max_connections`"))
}
