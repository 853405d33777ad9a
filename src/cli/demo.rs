//! `graphfeed demo`: a real daemon and a real trainer, on graphs made on the spot.

use std::error::Error;
use std::fs::{self, File};
use std::io::{Write, stdout};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, Int64Array, RecordBatch};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, Field};

use super::outcome::Outcome;
use crate::channel::{PROTOCOL_VERSION, Request};
use crate::client::{Loader, ask_daemon};
use crate::frame::Batch;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

const GRAPHS: [(&str, i64); 3] = [("papers", 20_000), ("patents", 10_000), ("wiki", 5_000)];
const EDGES_PER_NODE: i64 = 10;
const FEATURES: i32 = 32;
const SCHEDULED_STEPS: u64 = 100;
const TIMED_STEPS: u32 = 1000;
const BAR_WIDTH: i64 = 40;
const BAR_MARKS: [&str; 3] = ["#", "=", "."];

const SETTINGS: &str = "\
sources: [papers, patents, wiki]
names: [papers, patents, wiki]
global_batch_size: 120
fanouts: [10, 5]
";
const SCHEDULE: &str = "\
schedule:
  - {schedule_type: const, weights: [9, 1, 0], steps: 20}
  - {schedule_type: changing, init_weights: [9, 1, 0], end_weights: [1, 1, 1], steps: 80}
";
const EDITED_SCHEDULE: &str = "\
schedule:
  - {schedule_type: const, weights: [0, 1, 4]}
";

/// Makes small graphs, serves them, and shows the mix following a schedule and a live edit
#[derive(clap::Args)]
#[command(after_help = "Example:\n  graphfeed demo")]
pub struct Args {}

/// Stops the daemon however the demo ends.
struct PrivateDaemon(Child);

impl Drop for PrivateDaemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub fn run(_: Args) -> Outcome {
    let folder = tempfile::Builder::new().prefix("graphfeed-demo-").tempdir()?;
    let [stream, socket, state, cache, log] =
        ["demo.yaml", "socket", "state", "cache", "log"].map(|name| folder.path().join(name));
    let mut out = stdout();
    for (name, nodes) in GRAPHS {
        write_graph(&folder.path().join(name), nodes)?;
    }
    fs::write(&stream, [SETTINGS, SCHEDULE].concat())?;
    writeln!(out, "Serving three random graphs with this stream file:\n\n{SETTINGS}{SCHEDULE}")?;

    let mut serve = Command::new(std::env::current_exe()?);
    serve.arg("serve").arg(&stream).args(["--exit-with-parent", "--log-format", "text"]).stderr(File::create(&log)?);
    serve.arg("--socket").arg(&socket).arg("--state-dir").arg(state).arg("--cache-dir").arg(cache);
    let _daemon = PrivateDaemon(serve.stdin(Stdio::piped()).spawn()?);
    let mut loader = Loader::options("demo")
        .socket(&socket)
        .connect()
        .map_err(|error| format!("{error}\nThe daemon's log:\n{}", fs::read_to_string(&log).unwrap_or_default()))?;

    writeln!(out, "step  papers(#)  patents(=)  wiki(.)   nodes   edges")?;
    for step in 0..SCHEDULED_STEPS {
        let batch = take(&mut loader)?;
        if step % 10 == 0 || step + 1 == SCHEDULED_STEPS {
            writeln!(out, "{}", row(&batch))?;
        }
    }

    writeln!(out, "\nSaving the file with another schedule, while the trainer runs:\n\n{EDITED_SCHEDULE}")?;
    let weights_before = take(&mut loader)?.weights().to_vec();
    fs::write(&stream, [SETTINGS, EDITED_SCHEDULE].concat())?;
    // The daemon would notice by itself; asking tells us when it has.
    ask_daemon(Some(&socket), &Request::Reload { protocol: PROTOCOL_VERSION })?;
    let switched = (0..TIMED_STEPS)
        .map(|_| take(&mut loader))
        .find(|batch| batch.as_ref().map_or(true, |batch| batch.weights() != weights_before));
    let switched = switched.ok_or("the edit never reached the trainer")??;
    writeln!(out, "{}\n{}", row(&switched), row(&take(&mut loader)?))?;
    writeln!(out, "\nThe edit took effect at step {}, the first that was not yet prefetched.", switched.step())?;

    let started = Instant::now();
    (0..TIMED_STEPS).try_for_each(|_| take(&mut loader).map(drop))?;
    let rate = f64::from(TIMED_STEPS) / started.elapsed().as_secs_f64();
    writeln!(out, "{TIMED_STEPS} more batches, with {FEATURES} features a node, came at {rate:.0} batches a second.")?;
    Ok(ExitCode::SUCCESS)
}

fn take(loader: &mut Loader) -> Fallible<Batch> {
    Ok(loader.next_batch()?.ok_or("the stream ended")?)
}

fn row(batch: &Batch) -> String {
    let counts = batch.counts();
    let (seeds, mut drawn) = (counts.iter().sum::<i64>().max(1), String::new());
    for (index, mark) in BAR_MARKS.iter().enumerate() {
        let reach = counts[..=index].iter().sum::<i64>() * BAR_WIDTH / seeds;
        drawn += &mark.repeat(reach as usize - drawn.len());
    }
    let (nodes, edges) = (batch.node_ids().len(), batch.hops().iter().map(|hop| hop.indices.len()).sum::<usize>());
    format!("{:4}  {:9}  {:10}  {:7}  {nodes:6}  {edges:6}  {drawn}", batch.step(), counts[0], counts[1], counts[2])
}

fn write_graph(folder: &Path, nodes: i64) -> Fallible<()> {
    let mut random = fastrand::Rng::with_seed(nodes as u64);
    let mut below = |limit: i64, count: i64| {
        Arc::new(Int64Array::from_iter_values((0..count).map(|_| random.i64(0..limit)))) as ArrayRef
    };
    let edges = vec![("src", below(nodes, nodes * EDGES_PER_NODE)), ("dst", below(nodes, nodes * EDGES_PER_NODE))];
    let label = below(10, nodes);
    let values = Float32Array::from_iter_values((0..nodes * i64::from(FEATURES)).map(|_| random.f32()));
    let feat = FixedSizeListArray::try_new(
        Field::new_list_field(DataType::Float32, false).into(),
        FEATURES,
        Arc::new(values),
        None,
    )?;
    let nodes = vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..nodes)) as ArrayRef),
        ("feat", Arc::new(feat)),
        ("label", label),
    ];
    fs::create_dir(folder)?;
    for (name, columns) in [("edges.arrow", edges), ("nodes.arrow", nodes)] {
        let table = RecordBatch::try_from_iter(columns)?;
        let mut writer = FileWriter::try_new_buffered(File::create(folder.join(name))?, &table.schema())?;
        writer.write(&table)?;
        writer.finish()?;
    }
    Ok(())
}
