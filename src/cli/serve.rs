//! `graphfeed serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use super::outcome::Outcome;
use crate::config::{DaemonConfig, LogFormat, parse_address, parse_bytes};
use crate::daemon::{self, Launch};
use crate::storage::Location;

/// Serves streams to the trainers on this host, and follows edits of their files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed serve streams/
  graphfeed serve hdfs://cluster/streams --shared-memory-limit 8GiB --log-format json
  graphfeed serve --config /etc/graphfeed/graphfeed.yaml")]
pub struct Args {
    /// A folder of stream files, or one file; local, hdfs:// or s3://
    #[arg(value_parser = Location::parse)]
    streams: Option<Location>,
    /// The daemon's own YAML file; flags win over its keys
    #[arg(long, value_name = "FILE", value_parser = Location::parse)]
    config: Option<Location>,
    /// Where to listen [default: $GRAPHFEED_SOCKET, else in the user's runtime folder]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Lets this group's users connect [default: the daemon's own user only]
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<String>,
    /// Keeps live runs across restarts [default: under ~/.local/state/graphfeed]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Holds compiled graphs [default: ~/.cache/graphfeed]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Evicts unused graphs when the cache is larger, such as 100GiB [default: half of its size plus its disk's free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    cache_limit: Option<u64>,
    /// Heap for compiling a graph, which spills to disk beyond it
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory_limit: Option<u64>,
    /// Threads that make batches [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
    /// For all trainers' slots together, such as 4GiB [default: a quarter of the memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    shared_memory_limit: Option<u64>,
    /// [default: journald under systemd, else text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// Serves Prometheus metrics at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// For the private daemons of the demo and of the Python client, whose standard input is a pipe from the parent
    #[arg(long, hide = true)]
    exit_with_parent: bool,
    /// For the Python client: divides the default threads and memory between the private daemons of this many ranks
    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..))]
    ranks_on_host: Option<u32>,
    /// For the Python client: a folder with all of the daemon's files, which it removes if the parent ends first
    #[arg(long, hide = true, requires = "exit_with_parent")]
    scratch_folder: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let flags = DaemonConfig {
        streams: args.streams,
        socket: args.socket,
        socket_group: args.socket_group,
        state_dir: args.state_dir,
        cache_dir: args.cache_dir,
        cache_limit_bytes: args.cache_limit,
        memory_limit_bytes: args.memory_limit,
        threads: args.threads.map(usize::from),
        shared_memory_limit_bytes: args.shared_memory_limit,
        log_format: args.log_format,
        metrics: args.metrics,
        ..DaemonConfig::default()
    };
    daemon::serve(Launch {
        config_file: args.config,
        flags,
        exit_with_parent: args.exit_with_parent,
        ranks_on_host: args.ranks_on_host.map(|ranks| ranks as usize),
        scratch_folder: args.scratch_folder,
    })?;
    Ok(ExitCode::SUCCESS)
}
