//! The daemon's end of a socket.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::socket::ClientSocket;
use crate::channel::{ErrorKind, MAX_REQUEST_BYTES, Refusal, Reply, Request, encode_line, send_with_descriptor};
use crate::daemon::graphs::Graphs;
use crate::daemon::runs::LiveRun;

/// How often a waiting client hears why. It is also how the daemon learns that such a client is gone.
pub const HEARTBEAT: Duration = Duration::from_millis(400);

/// The process at the other end, as the kernel tells it.
#[derive(Clone, Copy)]
pub struct Peer {
    pub uid: u32,
    /// 0 if it is in another pid namespace.
    pub pid: i32,
}

/// Why a connection ends.
pub enum Fault {
    Gone,
    Refused(Refusal),
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Sending waits for as long as the client does not read: it may be stopped, or busy for an hour. That holds up
/// nothing but its own connection.
pub struct Link {
    socket: BufReader<ClientSocket>,
    partial_line: Vec<u8>,
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        let socket = ClientSocket { stream, descriptors: VecDeque::new() };
        Self { socket: BufReader::new(socket), partial_line: Vec::new() }
    }

    /// Loses nothing when cancelled.
    pub async fn receive(&mut self) -> Result<Request, Fault> {
        let room_bytes = MAX_REQUEST_BYTES - self.partial_line.len() as u64;
        (&mut self.socket).take(room_bytes).read_until(b'\n', &mut self.partial_line).await?;
        let line = std::mem::take(&mut self.partial_line);
        if line.ends_with(b"\n") {
            Ok(Request::decode(&line)?)
        } else if line.len() as u64 == MAX_REQUEST_BYTES {
            Err(ErrorKind::Limit.because(format!("a message may have at most {MAX_REQUEST_BYTES} bytes")).into())
        } else {
            Err(Fault::Gone)
        }
    }

    /// Whether [`Self::receive`] would not wait.
    pub fn has_request(&self) -> bool {
        self.socket.buffer().contains(&b'\n')
    }

    /// The one that came with the last request.
    pub fn take_descriptor(&mut self) -> Result<OwnedFd, Refusal> {
        let missing = || ErrorKind::Protocol.because("a `sample` came with neither `values` nor a descriptor");
        let lost =
            || ErrorKind::Limit.because("the daemon has no descriptor free for these seeds; raise its `ulimit -n`");
        self.socket.get_mut().descriptors.pop_front().ok_or_else(missing)?.ok_or_else(lost)
    }

    pub async fn send(&mut self, reply: &Reply) -> io::Result<()> {
        self.socket.get_mut().stream.write_all(&encode_line(reply)?).await
    }

    pub async fn send_with(&mut self, reply: &Reply, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let (line, socket) = (encode_line(reply)?, &self.socket.get_ref().stream);
        let sent = socket.async_io(Interest::WRITABLE, || send_with_descriptor(socket, &line, descriptor)).await?;
        self.socket.get_mut().stream.write_all(&line[sent..]).await
    }

    /// Waits for something slow, telling the client what for. Gives up when the client has gone.
    pub async fn with_heartbeat<T>(
        &mut self,
        graphs: &Graphs,
        what: &str,
        slow: impl Future<Output = T>,
    ) -> io::Result<T> {
        self.while_telling(|| Reply::Waiting { reason: reason(graphs, what), progress: None }, slow).await
    }

    /// Likewise for what may have to open the run's graphs, whose progress the client hears too.
    pub async fn with_progress<T>(
        &mut self,
        graphs: &Graphs,
        run: &LiveRun,
        what: &str,
        slow: impl Future<Output = T>,
    ) -> io::Result<T> {
        let waiting = || Reply::Waiting { reason: reason(graphs, what), progress: run.wanted_graphs.progress(graphs) };
        self.while_telling(waiting, slow).await
    }

    async fn while_telling<T>(&mut self, waiting: impl Fn() -> Reply, slow: impl Future<Output = T>) -> io::Result<T> {
        let mut slow = pin!(slow);
        loop {
            if let Ok(value) = timeout(HEARTBEAT, &mut slow).await {
                return Ok(value);
            }
            // `slow` may hold a run's lock, so it must go on while a stopped client blocks the send.
            let waiting = waiting();
            let mut sending = pin!(self.send(&waiting));
            tokio::select! {
                sent = &mut sending => sent?,
                value = &mut slow => return sending.await.map(|()| value),
            }
        }
    }
}

fn reason(graphs: &Graphs, what: &str) -> String {
    let busy = graphs.activity().into_iter().map(|(graph, progress)| format!("; {graph}: {progress}"));
    format!("waiting for {what}{}", busy.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn slow_work_ends_though_the_client_does_not_read() {
        let (ours, _deaf) = UnixStream::pair().unwrap();
        let (mut link, (done, ended)) = (Link::new(ours), tokio::sync::oneshot::channel());
        let slow = async {
            tokio::time::sleep(2 * HEARTBEAT).await;
            done.send(())
        };
        tokio::select! {
            _ = link.while_telling(|| Reply::Waiting { reason: "x".repeat(8 << 20), progress: None }, slow) => panic!("the socket took it all"),
            ended = timeout(100 * HEARTBEAT, ended) => ended.unwrap().unwrap(),
        }
    }
}
