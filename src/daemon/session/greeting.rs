//! Hears a connection's first message, and hands it to whoever answers that.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::link::{Fault, Link, Peer};
use super::trainer::TrainerServices;
use crate::channel::{ErrorKind, Refusal, Reply, Request, encode_line};
use crate::daemon::edits::DryRunner;
use crate::daemon::graphs::Graphs;
use crate::daemon::operator::Operator;
use crate::daemon::report::{Reporter, is_privileged};
use crate::monitor::events;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For a last answer. Operators' commands read at once.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Greeter {
    pub trainers: TrainerServices,
    pub reporter: Arc<Reporter>,
    pub operator: Arc<Operator>,
    pub dry_runner: DryRunner,
    /// For telling a client that waits what is being compiled.
    pub graphs: Arc<Graphs>,
}

impl Greeter {
    /// A connection that has passed the limit of connections may not train, but may still ask for the status.
    pub async fn serve(&self, socket: UnixStream, passed_limit: Option<usize>) {
        let Ok(credentials) = socket.peer_cred() else { return };
        let peer = Peer { uid: credentials.uid(), pid: credentials.pid().unwrap_or(0) };
        let mut link = Link::new(socket);
        let last_word = match self.converse(&mut link, peer, passed_limit).await {
            Ok(None) | Err(Fault::Gone) => return,
            Ok(Some(answer)) => answer,
            Err(Fault::Refused(refusal)) => {
                events::client_refused(peer.uid, peer.pid, &refusal);
                Reply::Error(refusal)
            }
        };
        timeout(FAREWELL_TIMEOUT, link.send(&last_word)).await.ok();
    }

    /// Says why a connection is not even heard, if that takes no waiting.
    pub fn turn_away(socket: &UnixStream, limit: usize) {
        if let Ok(line) = encode_line(&Reply::Error(too_many(limit))) {
            rustix::net::send(socket, &line, rustix::net::SendFlags::NOSIGNAL).ok();
        }
    }

    async fn converse(&self, link: &mut Link, peer: Peer, passed_limit: Option<usize>) -> Result<Option<Reply>, Fault> {
        let silent = |_| ErrorKind::Protocol.because(format!("no greeting came within {GREETING_TIMEOUT:?}"));
        match (timeout(GREETING_TIMEOUT, link.receive()).await.map_err(silent)??, passed_limit) {
            (Request::Hello(_), Some(limit)) => Err(too_many(limit).into()),
            (Request::Hello(hello), None) => self.trainers.serve(link, &hello, peer).await.map(|()| None),
            (Request::Status { .. }, _) => {
                Ok(Some(Reply::Status { report: json!(self.reporter.status(Some(peer.uid))) }))
            }
            (Request::Reload { .. }, _) => {
                let report = link.with_heartbeat(&self.graphs, "the reload", self.operator.reload(peer.uid)).await?;
                Ok(Some(Reply::Reloaded { report: json!(report) }))
            }
            (Request::History { run, step, .. }, _) => {
                let reading = self.reporter.history(peer.uid, run, step);
                let report = link.with_heartbeat(&self.graphs, "the history", reading).await??;
                Ok(Some(Reply::Status { report: json!(report) }))
            }
            // The text names paths, which the daemon would read with its own rights.
            (Request::DryRun { .. }, _) if !is_privileged(peer.uid) => Err(ErrorKind::Protocol
                .because("only root and the daemon's user may ask for a dry run; use sudo")
                .into()),
            (Request::DryRun { stream, text, .. }, _) => {
                let trying = self.dry_runner.try_text(&stream, text);
                let report = link.with_heartbeat(&self.graphs, "the dry run", trying).await??;
                Ok(Some(Reply::Reloaded { report: json!(report) }))
            }
            _ => {
                let expected = "`hello`, `status`, `history`, `reload` or `dry_run`";
                Err(ErrorKind::Protocol.because(format!("the first message must be {expected}")).into())
            }
        }
    }
}

fn too_many(limit: usize) -> Refusal {
    ErrorKind::Limit.because(format!("the daemon is at its limit of {limit} connections; raise `max_connections`"))
}
