//! One connection to the daemon, with the slots that came over it.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::Error;
use super::ids::{FromStart, IdTable};
use super::options::unique_number;
use super::steering::Unheard;
use super::warnings::Warnings;
use crate::channel::{
    DescriptorReader, ErrorKind, MAX_INLINE_VALUES, MAX_REQUEST_BYTES, Refusal, Reply, Request, SealedValues,
    SeedRequest, SlotView, SwitchId, client_socket_paths, encode_line, send_with_descriptor,
};
use crate::frame::Batch;
use crate::mix::Call;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Connection {
    reader: BufReader<DescriptorReader>,
    timeout: Duration,
    slots: HashMap<u64, Arc<SlotView>>,
    released: Arc<Mutex<Vec<u64>>>,
    /// What the daemon sent ahead of the trainer; no more than its prefetch window.
    ahead: VecDeque<Reply>,
    /// They go out with the next request for a batch.
    unsent_calls: Vec<Call>,
    unheard: Unheard,
    /// The requests that are still wanted, each with its answer once that has come.
    requests: HashMap<u64, Option<Result<Requested, Refusal>>>,
    last_request_id: u64,
    sample_info: Arc<(Value, Option<String>)>,
    told_categories: String,
    /// How many requests the daemon wants under way.
    pub request_window: usize,
    pub path: PathBuf,
    pub warnings: Warnings,
}

/// A batch of the trainer's own seeds, with the `info` and the `categories` that hold for it.
pub(super) type Requested = (Batch, Arc<(Value, Option<String>)>);

/// Keeps a slot from being reused while any array points into it.
struct Lease {
    view: Arc<SlotView>,
    slot: u64,
    frame_bytes: usize,
    released: Arc<Mutex<Vec<u64>>>,
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        &self.view.bytes()[..self.frame_bytes]
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.released.lock().push(self.slot);
    }
}

impl Connection {
    /// Connects to the first socket that answers, trying again for `patience`.
    pub fn open(given: Option<&Path>, patience: Duration, timeout: Duration) -> Result<Self, Error> {
        let started = Instant::now();
        loop {
            let mut tried = Vec::new();
            for path in client_socket_paths(given) {
                match UnixStream::connect(&path) {
                    Ok(socket) => return Self::over(socket, path, timeout),
                    Err(error) => tried.push(format!("{} ({error})", path.display())),
                }
            }
            if started.elapsed() >= patience {
                return Err(Error::NoDaemon { tried: tried.join(" or ") });
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn over(socket: UnixStream, path: PathBuf, timeout: Duration) -> Result<Self, Error> {
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let reader = BufReader::new(DescriptorReader { socket, descriptors: VecDeque::new() });
        Ok(Self {
            reader,
            timeout,
            slots: HashMap::new(),
            released: Arc::default(),
            ahead: VecDeque::new(),
            unsent_calls: Vec::new(),
            unheard: Unheard::default(),
            requests: HashMap::new(),
            // A request keeps its id across a reconnect, and must not pass for one of this connection's.
            last_request_id: unique_number() >> 12,
            sample_info: Arc::default(),
            told_categories: String::new(),
            request_window: 1,
            path,
            warnings: Warnings::default(),
        })
    }

    pub fn send(&mut self, request: &Request) -> Result<(), Error> {
        self.send_after(&[], request)
    }

    /// Sends nothing if the request is too long, or the calls would be taken for a later one's.
    fn send_after(&mut self, recalled: &[Call], request: &Request) -> Result<(), Error> {
        let line = encode_line(request)?;
        if line.len() as u64 > MAX_REQUEST_BYTES {
            let reason = format!(
                "a checkpoint or other message to the daemon may have {MAX_REQUEST_BYTES} bytes, and this one has {}; \
                 pass only what state_dict() gave",
                line.len()
            );
            return Err(ErrorKind::Limit.because(reason).into());
        }
        let socket = &mut self.reader.get_mut().socket;
        recalled.iter().try_for_each(|call| socket.write_all(&encode_line(&Request::Recall(call.clone()))?))?;
        Ok(socket.write_all(&line)?)
    }

    /// Sends a request and gives its answer, keeping the batches that arrive meanwhile.
    pub fn ask(&mut self, request: &Request) -> Result<Reply, Error> {
        self.ask_after(&[], request)
    }

    pub fn ask_after(&mut self, recalled: &[Call], request: &Request) -> Result<Reply, Error> {
        // A daemon that turns a connection away says why and closes: that reason is worth more than the broken pipe.
        if let Err(error) = self.send_after(recalled, request)
            && !error.is_disconnect()
        {
            return Err(error);
        }
        self.answer()
    }

    pub fn answer(&mut self) -> Result<Reply, Error> {
        loop {
            match self.receive()? {
                flow @ (Reply::Batch { .. } | Reply::End { .. } | Reply::BatchError { .. } | Reply::Info { .. }) => {
                    self.ahead.push_back(flow);
                }
                answer => return Ok(answer),
            }
        }
    }

    /// Gives back the batches that were made for a place that the trainer has left.
    pub fn drop_prefetched(&mut self) {
        let slots = self.ahead.drain(..).filter_map(|reply| match reply {
            Reply::Batch { slot, .. } => Some(slot),
            _ => None,
        });
        self.released.lock().extend(slots);
        (self.unsent_calls, self.unheard) = Default::default();
    }

    pub fn steer(&mut self, call: Call) {
        self.unsent_calls.retain(|earlier| earlier.step < call.step);
        self.unsent_calls.push(call);
    }

    /// Asks for a step, and gives back the slots whose batches are gone.
    fn send_next(&mut self, step: u64) -> Result<(), Error> {
        let mut lines = Vec::new();
        for call in self.unsent_calls.drain(..) {
            self.unheard.add(call.step);
            lines.extend(encode_line(&Request::Steer(call))?);
        }
        let released = std::mem::take(&mut *self.released.lock());
        lines.extend(encode_line(&Request::Next { step, released })?);
        Ok(self.reader.get_mut().socket.write_all(&lines)?)
    }

    pub fn ids(&mut self, source: &str, node_type: Option<String>) -> Result<IdTable, Error> {
        let answer = self.ask(&Request::Ids { source: source.to_owned(), node_type })?;
        match (&answer, self.reader.get_mut().descriptors.pop_front()) {
            (Reply::Ids, Some(descriptor)) => Ok(IdTable::read(FromStart { file: descriptor.into(), offset: 0 })?),
            _ => Err(unexpected(&answer)),
        }
    }

    /// The batch of `step`, or None at the stream's end. Sets `news` if it is of another version than the one before.
    pub fn next(&mut self, step: u64, news: &mut Option<(Value, Option<SwitchId>)>) -> Result<Option<Batch>, Error> {
        self.send_next(step)?;
        loop {
            match self.ahead.pop_front().map_or_else(|| self.receive(), Ok)? {
                Reply::Info { info, switch, .. } => *news = Some((info, switch)),
                Reply::Batch { step: sent, slot, calls, .. } if self.unheard.is_stale(sent, calls) => {
                    // The daemon may need this very slot to make the step anew.
                    self.released.lock().push(slot);
                    self.send_next(step)?;
                }
                Reply::End { step, calls } | Reply::BatchError { step, calls, .. }
                    if self.unheard.is_stale(step, calls) => {}
                Reply::End { step: end, .. } if end == step => return Ok(None),
                // An answer to a `next` that was sent twice.
                Reply::End { step: stale, .. } | Reply::BatchError { step: stale, .. } if stale < step => {}
                Reply::BatchError { kind, message, .. } => return Err(Error::Refused { kind, message }),
                Reply::Batch { step: sent, slot, bytes, .. } if sent == step => {
                    return self.lease(slot, bytes).map(Some);
                }
                other => return Err(unexpected(&other)),
            }
        }
    }

    pub fn has_request(&self, id: u64) -> bool {
        self.requests.contains_key(&id)
    }

    /// Gives the request its `id`.
    pub fn send_request(&mut self, request: &mut SeedRequest, categories: &str) -> Result<(), Error> {
        self.last_request_id += 1;
        request.id = self.last_request_id;
        self.requests.insert(request.id, None);
        let many = request.values.take_if(|values| values.len() > MAX_INLINE_VALUES);
        let categories = (self.told_categories != categories).then(|| categories.to_owned());
        categories.iter().for_each(|news| self.told_categories.clone_from(news));
        let line = encode_line(&Request::Sample(SeedRequest { categories, ..request.clone() }.into()));
        let socket = &mut self.reader.get_mut().socket;
        let Some(values) = many else { return Ok(socket.write_all(&line?)?) };
        let (file, line) = (SealedValues::seal(request.values.insert(values))?, line?);
        let sent_bytes = send_with_descriptor(&*socket, &line, file.as_fd())?;
        Ok(socket.write_all(&line[sent_bytes..])?)
    }

    /// Waits for the answer to a request, keeping what else arrives meanwhile.
    pub fn take(&mut self, id: u64) -> Result<Requested, Error> {
        let mut has_asked = false;
        loop {
            // The daemon may need an abandoned batch's slot.
            let released = std::mem::take(&mut *self.released.lock());
            if !std::mem::replace(&mut has_asked, true) || !released.is_empty() {
                self.send(&Request::Take { id, released })?;
            }
            if let Some(answer) = self.requests.get_mut(&id).and_then(Option::take) {
                self.requests.remove(&id);
                return Ok(answer?);
            }
            let flow = self.receive_one()?;
            self.ahead.extend(flow);
        }
    }

    /// A connection that fails here fails again when it is next used, and is replaced then.
    pub fn abandon_requests(&mut self) {
        let ids: Vec<_> = self.requests.drain().filter_map(|(id, answer)| answer.is_none().then_some(id)).collect();
        if !ids.is_empty() {
            self.send(&Request::Cancel { ids }).ok();
        }
    }

    fn note_answer(&mut self, id: u64, answer: Result<Requested, Refusal>) {
        if let Some(place) = self.requests.get_mut(&id) {
            *place = Some(answer);
        }
    }

    fn lease(&self, slot: u64, frame_bytes: usize) -> Result<Batch, Error> {
        let view = self.slots.get(&slot).filter(|view| view.bytes().len() >= frame_bytes);
        let view = view.ok_or_else(|| io::Error::other(format!("no slot {slot} of {frame_bytes} bytes was sent")))?;
        let lease = Lease { view: view.clone(), slot, frame_bytes, released: self.released.clone() };
        Ok(Batch::from_buffer(bytes::Bytes::from_owner(lease).into())?)
    }

    /// The next message that is not housekeeping.
    fn receive(&mut self) -> Result<Reply, Error> {
        loop {
            if let Some(reply) = self.receive_one()? {
                return Ok(reply);
            }
        }
    }

    fn receive_one(&mut self) -> Result<Option<Reply>, Error> {
        let mut line = Vec::new();
        self.reader.read_until(b'\n', &mut line).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Silent(self.timeout),
            _ => error.into(),
        })?;
        if !line.ends_with(b"\n") {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the daemon closed the connection").into());
        }
        match serde_json::from_slice(&line).map_err(io::Error::other)? {
            Reply::Slot { slot, .. } => {
                let descriptor = self.reader.get_mut().descriptors.pop_front();
                let descriptor = descriptor.ok_or_else(|| io::Error::other("a slot came without its descriptor"))?;
                self.slots.insert(slot, Arc::new(SlotView::map(&descriptor)?));
            }
            Reply::Retire { slot } => drop(self.slots.remove(&slot)),
            Reply::Warning { message } => self.warnings.show(&message),
            Reply::Waiting { .. } | Reply::Unknown => {}
            Reply::Error(refusal) => return Err(refusal.into()),
            Reply::Sampled { id, slot, bytes, window } => {
                self.request_window = window.max(1) as usize;
                self.note_answer(id, Ok((self.lease(slot, bytes)?, self.sample_info.clone())));
            }
            Reply::SampleError { id, kind, message } => self.note_answer(id, Err(Refusal { kind, message })),
            Reply::SampleInfo { info, categories } => self.sample_info = Arc::new((info, categories)),
            reply => return Ok(Some(reply)),
        }
        Ok(None)
    }
}

pub(super) fn unexpected(reply: &Reply) -> Error {
    io::Error::other(format!("the daemon answered out of turn: {reply:?}")).into()
}

/// Sends an operator's request, and gives the report in its answer.
pub fn ask_daemon(socket: Option<&Path>, request: &Request) -> Result<Value, Error> {
    match Connection::open(socket, Duration::ZERO, Duration::from_secs(30))?.ask(request)? {
        Reply::Status { report } | Reply::Reloaded { report } => Ok(report),
        other => Err(unexpected(&other)),
    }
}
