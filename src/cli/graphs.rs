//! What the commands that open graphs share: their flags, and progress on standard error.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::compile::{CompileError, GraphStore, Opened, StoreSettings};
use crate::config::{DaemonConfig, MAX_FILE_BYTES, StreamConfig, default_cache_dir, parse_bytes};
use crate::graph::{Graph, GraphOptions, raise_descriptor_limit};
use crate::storage::{Location, Storage};
use crate::text::printable;
use crate::work::Progress;

#[derive(clap::Args)]
pub struct StoreArgs {
    /// The daemon's file, for its cache and HDFS settings
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    config: Option<Location>,
    /// Where compiled graphs are kept [default: ~/.cache/graphfeed]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The heap that compiling may use, such as 512MiB; the rest spills to disk [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory_limit: Option<u64>,
    /// Threads to compile with [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
}

pub struct GraphOpener {
    pub storage: Storage,
    store: GraphStore,
}

impl StoreArgs {
    fn daemon_file(&self) -> Result<DaemonConfig, Box<dyn Error + Send + Sync>> {
        let Some(file) = &self.config else { return Ok(DaemonConfig::default()) };
        Ok(DaemonConfig::parse(&Storage::default().read(file, MAX_FILE_BYTES)?, file)?)
    }

    /// For reading files without touching the cache.
    pub fn storage(&self) -> Result<Storage, Box<dyn Error + Send + Sync>> {
        Ok(Storage::new(self.daemon_file()?.hdfs))
    }

    pub fn graphs(self) -> Result<GraphOpener, Box<dyn Error + Send + Sync>> {
        let file = self.daemon_file()?;
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let settings = StoreSettings {
            cache_dir: self.cache_dir.or(file.cache_dir).unwrap_or_else(default_cache_dir),
            cache_limit_bytes: file.cache_limit_bytes,
            memory_limit_bytes: self.memory_limit.or(file.memory_limit_bytes),
            threads: self.threads.map(usize::from).or(file.threads).unwrap_or_else(cores),
        };
        raise_descriptor_limit();
        // The cache reports damage and evictions as log events.
        let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).without_time().with_target(false);
        let _ = log.log_internal_errors(false).try_init();
        let storage = Storage::new(file.hdfs);
        Ok(GraphOpener { store: GraphStore::new(storage.clone(), settings)?, storage })
    }
}

impl GraphOpener {
    pub fn open(&self, at: &Location, options: &GraphOptions) -> Result<Opened, CompileError> {
        let progress = Progress::default();
        let (running, finished) = crossbeam_channel::bounded(0);
        let opened = thread::scope(|scope| {
            let _running = running;
            // A compile matters more than its progress, so failing to show that is no error.
            scope.spawn(|| show_progress(at, &progress, &finished).ok());
            self.store.open(at, options, &progress)
        })?;
        if let Some(reason) = &opened.degraded {
            writeln!(io::stderr(), "warning: using the newest cached version of {at}, since {reason}").ok();
        }
        Ok(opened)
    }

    /// Each source's graph, with all that the stream needs of it.
    pub fn open_sources(
        &self,
        stream: &StreamConfig,
        mut report: impl FnMut(&Opened) -> io::Result<()>,
    ) -> Result<Vec<Arc<Graph>>, Box<dyn Error + Send + Sync>> {
        let options = GraphOptions::for_stream(&stream.batch);
        let mut graphs: Vec<Arc<Graph>> = Vec::new();
        for (index, source) in stream.sources.iter().enumerate() {
            let graph = match stream.sources[..index].iter().position(|earlier| earlier.location == source.location) {
                Some(earlier) => graphs[earlier].clone(),
                None => {
                    let opened = self.open(&source.location, &options);
                    let opened =
                        opened.map_err(|error| format!("{}: source `{}`: {error}", stream.file, source.name))?;
                    report(&opened)?;
                    opened.graph
                }
            };
            graphs.push(graph);
        }
        Ok(graphs)
    }
}

/// One line that is redrawn on a terminal; elsewhere a line for each activity, and more while one lasts.
fn show_progress(at: &Location, progress: &Progress, finished: &Receiver<()>) -> io::Result<()> {
    const CLEAR_LINE: &str = "\r\x1b[K";
    // A line that wraps cannot be drawn over.
    const WRAP_OFF: &str = "\x1b[?7l";
    const WRAP_ON: &str = "\x1b[?7h";
    const TICK: Duration = Duration::from_millis(100);
    const REPEAT: Duration = Duration::from_secs(5);
    let (mut stderr, name) = (io::stderr(), printable(at.file_name()));
    let is_terminal = stderr.is_terminal();
    let (mut last_activity, mut last_shown) = (String::new(), Instant::now());
    while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        let line = progress.to_string();
        let activity = progress.stage().activity;
        if is_terminal {
            // In one write, so that Ctrl-C cannot leave wrapping off.
            stderr.write_all(format!("{CLEAR_LINE}{WRAP_OFF}{name}: {line}{WRAP_ON}").as_bytes())?;
        } else if activity != last_activity || last_shown.elapsed() >= REPEAT {
            writeln!(stderr, "{name}: {line}")?;
            (last_activity, last_shown) = (activity, Instant::now());
        }
    }
    if is_terminal { write!(stderr, "{CLEAR_LINE}") } else { Ok(()) }
}
