//! A trainer's place in a stream, which outlives any one connection.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::connection::{Connection, RETRY_PAUSE, unexpected};
use super::error::Error;
use super::ids::IdTable;
use super::options::{LoaderOptions, unique_number};
use super::own_daemon::{self, OwnDaemon};
use super::route::{Route, Waypoint, put_pending, take_pending};
use super::seeds::RequestPlace;
use super::standing::{self, SharedStanding};
use super::steering::checked_call;
use super::sync::{SyncOffer, agreed_version};
use super::warnings::Warnings;
use crate::channel::{ErrorKind, Hello, Lap, Reply, Request, SwitchId};
use crate::frame::Batch;
use crate::mix::Call;

/// Long enough for a daemon that was started beside the trainer, short enough for one that was forgotten.
const FIRST_CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// One rank's batches of a stream. It reconnects by itself when the daemon restarts.
///
/// Each of the daemon's warnings is given once, as a `tracing` event.
///
/// ```no_run
/// let mut loader = graphfeed::Loader::options("citations").set("seed", 7).connect()?;
/// while let Some(batch) = loader.next_batch()? {
///     println!("step {}: {} nodes", batch.step(), batch.node_ids().len());
/// }
/// # Ok::<(), graphfeed::Error>(())
/// ```
pub struct Loader {
    options: LoaderOptions,
    pub(super) connection: Option<Connection>,
    /// In place of a connection that was given up: one whose welcome has not been read.
    greeted: Option<Connection>,
    /// Whether the daemon is sending batches from `step` on.
    flowing: bool,
    pub(super) step: u64,
    /// The checkpoint at `step`, as JSON.
    state: Vec<u8>,
    route: Route,
    last_plan: Option<u64>,
    pub(super) info: Value,
    pub(super) standing: SharedStanding,
    /// For a derived loader: its run's name without the parent's switch, and that switch.
    lineage: Option<(String, Option<SwitchId>)>,
    /// By source and node type.
    pub(super) id_tables: HashMap<(String, Option<String>), IdTable>,
    /// None until the first request at this step, and again after a move.
    pub(super) request_place: Option<RequestPlace>,
    warnings: Warnings,
}

/// A `start`, with the calls that it needs.
struct Departure {
    start: Request,
    calls: Vec<Call>,
}

impl LoaderOptions {
    /// Joins the run. Waits while the stream's graphs compile.
    pub fn connect(mut self) -> Result<Loader, Error> {
        if self.hello.local_world_size == 0 {
            self.hello.local_world_size = self.hello.world_size.saturating_mul(self.hello.replicas);
        }
        self.hello.loader = Some(format!("{:016x}", unique_number()));
        Loader::join(self)
    }
}

impl Loader {
    /// Begins a loader for the named stream.
    pub fn options(stream: impl Into<String>) -> LoaderOptions {
        LoaderOptions::new(stream.into())
    }

    /// Begins a loader for a stream with these keys, served by a daemon of its own that ends with it and with those
    /// derived from it. The binary is `GRAPHFEED_BIN`, or `graphfeed` on the path. Relative paths count from the working
    /// directory.
    pub fn from_config(config: &Value) -> Result<LoaderOptions, Error> {
        let daemon = OwnDaemon::for_config(config)?;
        let options = Self::options(own_daemon::STREAM).socket(daemon.socket()).local_world_size(1);
        Ok(LoaderOptions { own_daemon: Some(Arc::new(daemon)), ..options })
    }

    /// Begins a loader on this run's own version of the stream file and the data, with its rank and overrides.
    ///
    /// Each of its `eval` passes has the sources that this loader then has. All ranks must derive in the same order.
    pub fn derive(&self) -> LoaderOptions {
        let mut standing = self.standing.lock();
        standing.derived_count += 1;
        let run = format!("{}/{}", standing.run, standing.derived_count);
        let hello = Hello { run, resume: false, step: 0, switch: None, ..self.options.hello.clone() };
        // An `eval` loader that is derived itself learns of edits only at its own passes.
        let parent = self.options.parent.clone().filter(|_| self.info["mode"] == "eval");
        LoaderOptions { hello, parent: Some(parent.unwrap_or_else(|| self.standing.clone())), ..self.options.clone() }
    }

    fn join(mut options: LoaderOptions) -> Result<Self, Error> {
        let lineage = options.parent.as_ref().map(|parent| {
            let (parent, hello) = (parent.lock(), &mut options.hello);
            // Ranks begin their passes at different times, so each of the parent's versions gets a run of its own.
            let suffix = parent.switch.as_ref().map(|switch| format!("@{}-{}", switch.step, switch.version));
            let stem = hello.run.clone();
            (hello.run, hello.parent) = (stem.clone() + &suffix.unwrap_or_default(), Some(parent.as_parent()));
            (stem, parent.switch.clone())
        });
        let patience = options.timeout.min(FIRST_CONNECT_PATIENCE);
        let warnings = Warnings::default();
        let (connection, welcome) = greet(&options, patience, &warnings)?;
        let Reply::Welcome { info, state, switch, .. } = welcome else { return Err(unexpected(&welcome)) };
        options.socket = Some(connection.path.clone());
        options.hello.resume = true;
        let mut loader = Self {
            options,
            connection: Some(connection),
            greeted: None,
            flowing: false,
            step: 0,
            state: state.to_string().into_bytes(),
            route: Route::default(),
            last_plan: None,
            info: Value::Null,
            standing: SharedStanding::default(),
            lineage,
            id_tables: HashMap::new(),
            request_place: None,
            warnings,
        };
        loader.standing.lock().run.clone_from(&loader.options.hello.run);
        loader.move_on(0, Some(info), switch);
        loader.take_parents_codes()?;
        standing::register(&loader.standing, loader.lineage.is_some())?;
        Ok(loader)
    }

    /// Notes that `step` is next. `info` and `switch` are None if they stay as they are.
    pub(super) fn move_on(&mut self, step: u64, info: Option<Value>, switch: Option<SwitchId>) {
        let mut standing = self.standing.lock();
        (self.step, standing.step) = (step, step);
        if let Some(info) = info {
            standing.note_graphs(&info);
            self.info = info;
        }
        if switch.is_some() {
            (self.options.hello.switch, standing.switch) = (switch.clone(), switch);
        }
    }

    /// At the start of a derived loader's `eval` pass, takes the version that its parent has now.
    pub(super) fn follow_parent(&mut self) -> Result<(), Error> {
        let (Some((stem, switch)), Some(parent)) = (&self.lineage, &self.options.parent) else { return Ok(()) };
        if self.step == 0 && self.info["mode"] == "eval" && parent.lock().switch != *switch {
            let hello = Hello { run: stem.clone(), resume: false, step: 0, ..self.options.hello.clone() };
            *self = Self::join(LoaderOptions { hello, ..self.options.clone() })?;
        }
        if self.step == 0 && self.info["mode"] == "eval" { self.take_parents_codes() } else { Ok(()) }
    }

    fn take_parents_codes(&mut self) -> Result<(), Error> {
        let codes = self.options.parent.as_ref().and_then(|parent| parent.lock().categories.clone());
        if codes.is_some() && codes != self.standing.lock().categories {
            self.flowing = false;
            self.set_codes(codes)?;
        }
        Ok(())
    }

    pub(super) fn set_codes(&mut self, codes: Option<String>) -> Result<(), Error> {
        let mut state = parse(&self.state)?;
        state["categories"] = codes.into();
        self.set_state(&state);
        Ok(())
    }

    fn set_state(&mut self, state: &Value) {
        self.standing.lock().categories = state["categories"].as_str().map(str::to_owned);
        self.state = state.to_string().into_bytes();
    }

    /// The next batch, or None at the stream's end. Its slot is reused once it and its arrays are dropped.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, Error> {
        self.follow_parent()?;
        let mut news = None;
        let batch = self.persevering(|loader, connection| {
            if !loader.flowing {
                // At step 0 nothing has been read, so an edit since the welcome does no harm.
                loader.start(connection, &loader.start_here(loader.step > 0)?)?;
            }
            connection.next(loader.step, &mut news)
        })?;
        if let Some(batch) = &batch {
            // Codes come only with a start or a version.
            if news.is_some() {
                self.set_state(&parse(batch.state())?);
            }
            let (info, switch) = news.unzip();
            self.move_on(self.step + 1, info, switch.flatten());
            (self.last_plan, self.request_place) = (Some(batch.plan()), None);
            batch.state().clone_into(&mut self.state);
        }
        Ok(batch)
    }

    /// Mixes by these weights from the next step plus `delay` on, until it is called again. Sources that are left out
    /// have weight 0, and None returns to the schedule. Every rank must make the same call after the same step.
    ///
    /// With a `delay` that covers the prefetched steps, no batch is made twice.
    ///
    /// ```no_run
    /// # let mut loader = graphfeed::Loader::options("citations").connect()?;
    /// loader.set_weights(Some(&[("acm", 1.0), ("dblp", 3.0)]), 0)?;
    /// # Ok::<(), graphfeed::Error>(())
    /// ```
    pub fn set_weights(&mut self, weights: Option<&[(&str, f64)]>, delay: u64) -> Result<(), Error> {
        let call = checked_call(&self.info, weights, self.step.saturating_add(delay))?;
        self.route.add(call.clone(), self.here())?;
        if let Some(connection) = &mut self.connection {
            connection.steer(call);
        }
        Ok(())
    }

    /// A checkpoint after the batches taken so far. It needs no daemon, and serves any rank of any world size.
    pub fn state_dict(&self) -> Result<Value, Error> {
        let mut state = parse(&self.state)?;
        put_pending(&mut state, &self.route.calls_from(self.step));
        Ok(state)
    }

    /// Goes on from a checkpoint. Unless `strict`, other data and settings pass, and a source with other seeds starts
    /// afresh.
    pub fn load_state_dict(&mut self, state: &Value, strict: bool) -> Result<(), Error> {
        let mut state = state.clone();
        let pending = take_pending(&mut state)?;
        let lap = self.route.next_lap(self.step, state["step"].as_f64().unwrap_or(0.0) as u64);
        self.move_to(&Departure { start: load_request(state, strict, lap), calls: pending.clone() })?;
        self.route.note_load(self.here(), pending, lap);
        Ok(())
    }

    /// Makes `step` the next batch. `seek(0)` starts an `eval` stream over.
    pub fn seek(&mut self, step: u64) -> Result<(), Error> {
        let seed = self.random_seed()?;
        let origin = self.route.origin_for(step)?.map(|origin| parse(&origin.state)).transpose()?;
        let lap = self.route.next_lap(self.step, step);
        let categories = self.standing.lock().categories.clone();
        let start = Request::Start { state: None, strict: None, step: Some(step), seed, origin, categories, lap };
        self.move_to(&Departure { start, calls: self.route.calls_from(0) })?;
        self.route.note_seek(step, lap);
        Ok(())
    }

    /// Types, counts, column shapes and seeds per source, as docs/socket-protocol.md lays them out.
    pub fn info(&self) -> &Value {
        &self.info
    }

    /// Takes an edit in a run whose ranks are on several daemons, if each has it ready, and says whether it did.
    ///
    /// All ranks and replicas call it at the same step. `all_gather` must give each of them the offers of all. It is
    /// always called, also if this rank's daemon fails, so that no other rank is left waiting.
    pub fn sync(&mut self, all_gather: impl FnOnce(SyncOffer) -> io::Result<Vec<SyncOffer>>) -> Result<bool, Error> {
        let mut own = SyncOffer { step: self.step, plan: self.last_plan, ..SyncOffer::default() };
        let answer = self.persevering(|_, connection| match connection.ask(&Request::Offer)? {
            Reply::Offered { current, ready, automatic } => Ok((current, ready, automatic)),
            other => Err(unexpected(&other)),
        });
        match &answer {
            Ok(offered) => (own.current, own.ready, own.automatic) = offered.clone(),
            Err(error) => own.failure = Some(error.to_string()),
        }
        let offers = all_gather(own);
        answer?;
        let offers = offers?;
        let verdict = agreed_version(&offers).map_err(|message| Error::Refused { kind: ErrorKind::Run, message })?;
        let Some(version) = verdict else { return Ok(false) };
        let loader_count = self.options.hello.world_size.saturating_mul(self.options.hello.replicas);
        if offers.len() < loader_count as usize {
            let found = offers.len();
            let message = format!("sync() needs the offers of the run's {loader_count} processes, and has {found}");
            return Err(Error::Refused { kind: ErrorKind::Run, message });
        }
        let switch = Request::Switch { version: version.to_owned(), step: self.step };
        // What was prefetched is stale from here on, even if the answer is lost.
        (self.flowing, self.last_plan) = (false, None);
        self.persevering(|_, connection| connection.ask(&switch))?;
        // The edit may have given a source other data or seeds.
        self.move_to(&self.start_here(false)?)?;
        Ok(true)
    }

    pub(super) fn random_seed(&self) -> Result<Option<u64>, Error> {
        let seed = &parse(&self.state)?["seed"];
        // A checkpoint holds a seed of 2^53 or more as a string.
        Ok(seed.as_u64().or_else(|| seed.as_str()?.parse().ok()))
    }

    fn here(&self) -> Waypoint {
        Waypoint { step: self.step, state: self.state.clone() }
    }

    fn start_here(&self, strict: bool) -> Result<Departure, Error> {
        let start = load_request(parse(&self.state)?, strict, self.route.lap);
        Ok(Departure { start, calls: self.route.calls_from(self.step) })
    }

    fn move_to(&mut self, place: &Departure) -> Result<(), Error> {
        self.persevering(|loader, connection| loader.start(connection, place))?;
        (self.last_plan, self.request_place) = (None, None);
        Ok(())
    }

    fn start(&mut self, connection: &mut Connection, place: &Departure) -> Result<(), Error> {
        self.flowing = false;
        let answer = connection.ask_after(&place.calls, &place.start);
        connection.drop_prefetched();
        let (state, switch) = match answer? {
            Reply::Started { state, switch } => (state, switch),
            other => return Err(unexpected(&other)),
        };
        let step = state["step"].as_u64().ok_or_else(|| io::Error::other("the daemon's checkpoint has no step"))?;
        self.move_on(step, None, switch);
        self.set_state(&state);
        self.flowing = true;
        Ok(())
    }

    fn reconnect(&mut self, patience: Duration) -> Result<Connection, Error> {
        if let Some(mut connection) = self.greeted.take() {
            match connection.answer() {
                Ok(Reply::Welcome { .. }) => return Ok(connection),
                Err(silent @ Error::Silent(_)) => {
                    self.greeted = Some(connection);
                    return Err(silent);
                }
                // It may have overtaken the connection that it replaces.
                _ => {}
            }
        }
        Ok(greet(&self.options, patience, &self.warnings)?.0)
    }

    /// A run that has no connection soon ends, and a restarted daemon waits for each rank while its process lives.
    fn greet_without_waiting(&mut self) -> Option<Connection> {
        let options = &mut self.options;
        let mut connection = Connection::open(options.socket.as_deref(), Duration::ZERO, options.timeout).ok()?;
        (options.hello.step, connection.warnings) = (self.step, self.warnings.clone());
        connection.send(&Request::Hello(options.hello.clone().into())).ok()?;
        Some(connection)
    }

    /// Runs an exchange with the daemon, over a new connection whenever it goes away, until the timeout.
    pub(super) fn persevering<T>(
        &mut self,
        mut exchange: impl FnMut(&mut Self, &mut Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut lost_at: Option<Instant> = None;
        loop {
            let patience = self.options.timeout.saturating_sub(lost_at.map_or(Duration::ZERO, |at| at.elapsed()));
            (self.options.hello.step, self.options.hello.has_sampled) = (self.step, self.request_place.is_some());
            let connection = self.connection.take().map_or_else(|| self.reconnect(patience), Ok);
            let result = connection.and_then(|mut connection| {
                let result = exchange(self, &mut connection);
                // After any other failure the two sides may disagree on what was said.
                if matches!(result, Ok(_) | Err(Error::Refused { .. } | Error::BadArgument(_))) {
                    self.connection = Some(connection);
                } else {
                    self.flowing = false;
                    drop(connection);
                    if !result.as_ref().is_err_and(Error::is_disconnect) {
                        self.greeted = self.greet_without_waiting();
                    }
                }
                result
            });
            match result {
                Err(error) if error.is_disconnect() && !patience.is_zero() => {
                    if lost_at.is_some() {
                        std::thread::sleep(RETRY_PAUSE);
                    }
                    lost_at.get_or_insert_with(Instant::now)
                }
                result => return result,
            };
        }
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.standing.lock().note_graphs(&Value::Null);
        if self.connection.as_mut().is_some_and(|connection| connection.send(&Request::Close).is_ok()) {
            return;
        }
        if self.greeted.is_none() {
            self.greet_without_waiting();
        }
    }
}

/// Connects and joins the run.
fn greet(options: &LoaderOptions, patience: Duration, warnings: &Warnings) -> Result<(Connection, Reply), Error> {
    options.own_daemon.as_deref().map(OwnDaemon::revive).transpose()?;
    let mut connection = Connection::open(options.socket.as_deref(), patience, options.timeout)?;
    connection.warnings = warnings.clone();
    match connection.ask(&Request::Hello(options.hello.clone().into()))? {
        welcome @ Reply::Welcome { .. } => Ok((connection, welcome)),
        other => Err(unexpected(&other)),
    }
}

fn parse(state: &[u8]) -> Result<Value, Error> {
    Ok(serde_json::from_slice(state).map_err(io::Error::other)?)
}

fn load_request(state: Value, strict: bool, lap: Lap) -> Request {
    Request::Start {
        state: Some(state),
        strict: Some(strict),
        step: None,
        seed: None,
        origin: None,
        categories: None,
        lap,
    }
}
