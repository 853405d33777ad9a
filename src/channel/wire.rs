//! Lines and descriptors on a Unix socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::Serialize;

pub const MAX_REQUEST_BYTES: u64 = 1 << 20;

pub fn encode_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Sends the descriptor with the first of the bytes, and says how many bytes went.
pub fn send_with_descriptor(socket: impl AsFd, bytes: &[u8], descriptor: BorrowedFd) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [descriptor];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

/// What one read of a socket has brought.
pub struct Received {
    pub bytes: usize,
    pub descriptor: Option<OwnedFd>,
    /// Whether the process had no room for one.
    pub has_lost_descriptor: bool,
}

pub fn receive_with_descriptor(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<Received> {
    // The kernel ends a read at the first message that carries a descriptor.
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(Received {
        bytes: received.bytes,
        descriptor,
        has_lost_descriptor: received.flags.contains(ReturnFlags::CTRUNC),
    })
}

/// Reads a socket's bytes, and queues the descriptors that come with them.
pub struct DescriptorReader {
    pub socket: UnixStream,
    pub descriptors: VecDeque<OwnedFd>,
}

impl Read for DescriptorReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let received = receive_with_descriptor(&self.socket, buffer)?;
        if received.has_lost_descriptor {
            return Err(io::Error::other("no descriptor is free for a slot; raise the limit with `ulimit -n`"));
        }
        self.descriptors.extend(received.descriptor);
        Ok(received.bytes)
    }
}
