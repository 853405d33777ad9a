//! What the commands that open graphs share: their flags, and progress on standard error.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::compile::{CompileError, GraphStore, Opened, OpenedSeeds, SeedsOf, StoreSettings};
use crate::config::{DaemonConfig, MAX_FILE_BYTES, StreamConfig, default_cache_dir, parse_bytes};
use crate::graph::{GraphOptions, OpenSource, raise_descriptor_limit};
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
        let opened = with_progress(at, |progress| self.store.open(at, options, progress))?;
        warn_of_outage(at, opened.degraded.as_deref());
        Ok(opened)
    }

    /// Each source's graph, with all that the stream needs of it, and its seed table.
    pub fn open_sources(
        &self,
        stream: &StreamConfig,
        mut report: impl FnMut(JustOpened) -> io::Result<()>,
    ) -> Result<Vec<OpenSource>, Box<dyn Error + Send + Sync>> {
        let options = GraphOptions::for_stream(&stream.batch);
        let mut data: Vec<OpenSource> = Vec::new();
        for source in &stream.sources {
            let in_source = |error| format!("{}: source `{}`: {error}", stream.file, source.name);
            let earlier = || stream.sources.iter().zip(&data);
            if let Some((_, same)) = earlier().find(|(other, _)| other.has_data_of(source)) {
                data.push(same.clone());
                continue;
            }
            let mut open = OpenSource::from(match earlier().find(|(other, _)| other.location == source.location) {
                Some((_, open)) => open.graph.clone(),
                None => {
                    let opened = self.open(&source.location, &options).map_err(in_source)?;
                    report(JustOpened::Graph(&opened))?;
                    opened.graph
                }
            });
            if let Some(config) = &source.seed_table {
                let (at, seeds) = (config.location(), SeedsOf { source, config, graph: &open.graph });
                let opened = with_progress(&at, |progress| self.store.open_seeds(seeds, None, progress));
                let opened = opened.map_err(in_source)?;
                warn_of_outage(&at, opened.degraded.as_deref());
                report(JustOpened::Seeds(&at, &opened))?;
                open.seed_table = Some(opened.table);
            }
            data.push(open);
        }
        Ok(data)
    }
}

pub enum JustOpened<'a> {
    Graph(&'a Opened),
    Seeds(&'a Location, &'a OpenedSeeds),
}

fn with_progress<T>(at: &Location, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = Progress::default();
    let (running, finished) = crossbeam_channel::bounded(0);
    thread::scope(|scope| {
        let _running = running;
        // A compile matters more than its progress, so failing to show that is no error.
        scope.spawn(|| show_progress(at, &progress, &finished).ok());
        work(&progress)
    })
}

fn warn_of_outage(at: &Location, outage: Option<&str>) {
    if let Some(reason) = outage {
        writeln!(io::stderr(), "warning: using the newest cached version of {at}, since {reason}").ok();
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
