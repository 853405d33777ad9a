//! Reads a client's bytes, and keeps the descriptors that come with them.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::UnixStream;

use crate::channel::receive_with_descriptor;

/// A read brings one at most, and its message is taken before the next but one.
const MAX_UNCLAIMED_DESCRIPTORS: usize = 4;

pub struct ClientSocket {
    pub stream: UnixStream,
    /// None stands for one that was lost, since the daemon had no room for it.
    pub descriptors: VecDeque<Option<OwnedFd>>,
}

impl AsyncRead for ClientSocket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, descriptors } = self.get_mut();
        loop {
            ready!(stream.poll_read_ready(context))?;
            let unfilled = buffer.initialize_unfilled();
            let received = match stream.try_io(Interest::READABLE, || receive_with_descriptor(&*stream, unfilled)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                outcome => outcome?,
            };
            if received.descriptor.is_some() || received.has_lost_descriptor {
                descriptors.push_back(received.descriptor);
            }
            if descriptors.len() > MAX_UNCLAIMED_DESCRIPTORS {
                return Poll::Ready(Err(io::Error::other("the client sends descriptors that no message is for")));
            }
            buffer.advance(received.bytes);
            return Poll::Ready(Ok(()));
        }
    }
}
