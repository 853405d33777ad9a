//! Entry points for tests/fuzz, one for each kind of input that the project parses itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Map;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use crate::channel::{Reply, Request, encode_line};
use crate::compile::{GraphStore, StoreSettings};
use crate::config::{DaemonConfig, GraphConfig, StreamConfig};
use crate::frame::Batch;
use crate::graph::GraphOptions;
use crate::mix::{Checkpoint, Mixer, SourceData};
use crate::storage::{Location, Storage};
use crate::work::Progress;

struct Target {
    name: &'static str,
    /// Says whether the input was taken. A refusal is as good; a panic, a hang or a huge allocation is a finding.
    read: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 6] = [
    Target {
        name: "files",
        read: read_file,
        seeds: || [files("config", "graphfeed"), files("config/streams", ""), lines(YAML_FILES)].concat(),
    },
    Target { name: "tables", read: read_table, seeds: || TABLES.map(Vec::from).into() },
    Target { name: "messages", read: read_message, seeds: || lines(MESSAGES) },
    Target { name: "frames", read: read_frame, seeds: || files("tests/golden", "frame") },
    Target { name: "checkpoints", read: read_checkpoint, seeds: || files("tests/golden", "checkpoint") },
    Target { name: "cache", read: read_manifest, seeds: || vec![CachedGraph::new().manifest[HEADER_BYTES..].to_vec()] },
];

const YAML_FILES: &str = r#"{nodes: [{type: a, files: "*.csv", id: 0, feat: [x, 2]}], edges: [{type: e, from: a, to: b, reverse: r}]}
{numbered: no, edges: [{header: off, delimiter: '\t', comment: '#', null_values: [NA], undirected: yes, dangling: drop}]}
{threads: 0x8, cache_limit: 1.5 TB, metrics: 'localhost:9', hdfs: {principal: p, keytab: k, timeout: 1:30}}
{x-a: &a {schedule_type: const, weights: [1e-3]}, sources: [hdfs://n:1/g], names: [g], schedule: [{<<: *a}], level: batch}
{sources: [{path: g, time_range: [2024-01-31, ~]}], names: [g], fanouts: {e: [-1]}, concat_sources: [no], mode: eval}
{sources: [{path: g, max_passes: 0.5}], names: [g], names_weights: {temperature: 2}, stopping_strategy: all_exhausted}
{names_weights: {g: 1, h: 2}, task: graph, global_batch_nodes: 9, level: node, pad: {nodes: {a: 4}, edges: 8, graphs: 2}}
{sources: [{path: g, seeds: {files: t.csv}}], names: [g], task: link, negatives: {count: 2, by: degree}, temporal: {window: 9d}}"#;

/// The first byte of each chooses among [`TABLE_DESCRIPTIONS`].
const TABLES: [&[u8]; 7] = [
    b"\x04id,graph\n0,a\n1,a\n2,b\n",
    b"\0src,dst,name,feat,time\r\n1.0E1,2,\"a \\\"b\",\"[1, 2]\",2024-01-31\r\n",
    b"\x01# a\n1\t2\t0.5\n2\t1\tNA\nTotal\t3\t1\n",
    b"\x02a\n0 1 2\n3\n",
    b"\0%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 0.5\n",
    b"\x03id,label,feat\n1,2,\"1 2\"\n",
    b"\x03\x93NUMPY\x01\0\x39\0{'descr': '<u1', 'fortran_order': False, 'shape': (2, 2)}\0\x01\x02\x03",
];
const TABLE_DESCRIPTIONS: [&str; 5] = [
    "edges: [{files: table}]",
    "edges: [{files: table, header: false, comment: '#', feat: '*', nulls: fill, skip_last_lines: 1}]",
    "edges: [{files: table, adjacency: true, skip_lines: 1}]",
    "nodes: [{id_from_row: 0, files: plain.csv, nulls: fill, join: [table]}]\nedges: [{files: plain.csv}]",
    "nodes: [{files: table, graph: graph}]\nedges: [{files: plain.csv}]",
];

const MESSAGES: &str = r#"{"type":"hello","protocol":1,"stream":"s","run":"r","rank":0,"world_size":1,"local_world_size":1,"overrides":{"seed":1,"split":"val","mode":"eval","fanouts":{"e":[2]},"global_batch_size":9}}
{"type":"start","state":{"type":"graphfeed.checkpoint"},"step":3,"strict":true}
{"type":"next","step":3,"released":[1,2]}
{"type":"steer","step":4,"weights":{"a":0.5}}
{"type":"sample","id":1,"step":3,"key":9,"seed_type":["a","b","c"],"count":1,"are_edges":true,"negatives":1,"time":"float","values":[0,1,2,3]}
{"type":"take","id":1,"released":[1]}
{"type":"ids","source":"a","node_type":null}
{"type":"switch","version":"00ff","step":3}
{"type":"table","table":0,"dtype":"float32","shape":[2,3]}
{"type":"batch_error","step":1,"kind":"limit","message":"m"}"#;

fn lines(text: &str) -> Vec<Vec<u8>> {
    text.lines().map(Vec::from).collect()
}

fn files(folder: &str, prefix: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(Result::unwrap);
    let wanted = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    wanted.map(|entry| fs::read(entry.path()).unwrap()).collect()
}

/// Only a name in messages: nothing is opened.
static FILE: LazyLock<Location> = LazyLock::new(|| Location::parse("/streams/fuzz.yaml").unwrap());

fn read_file(bytes: &[u8]) -> bool {
    let stream = StreamConfig::parse(bytes, &FILE, &Map::new());
    if let Ok(stream) = &stream {
        assert_eq!(stream.changes_to(stream), Default::default());
        let data = std::iter::repeat(SourceData { seed_count: 7, ..SourceData::default() });
        let mixer = stream.mixer(data, Default::default());
        // A step of millions of graphs rightly takes seconds here.
        if mixer.step_work() < 1 << 16 {
            take_steps(&mixer, Checkpoint::new(stream.seed));
        }
    }
    stream.is_ok() | GraphConfig::parse(bytes, &FILE).is_ok() | DaemonConfig::parse(bytes, &FILE).is_ok()
}

fn read_table(bytes: &[u8]) -> bool {
    let Some((choice, table)) = bytes.split_first() else { return false };
    // A matrix may rightly declare billions of nodes in a few bytes.
    if table.starts_with(b"%") && table.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() > 6) {
        return false;
    }
    let folder = TempDir::new().unwrap();
    let description = TABLE_DESCRIPTIONS[usize::from(*choice) % TABLE_DESCRIPTIONS.len()];
    for (name, contents) in
        [("graph.yaml", description.as_bytes()), ("table", table), ("plain.csv", b"src,dst\n0,1\n1,0")]
    {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let cache_dir = folder.path().join("cache");
    let settings = StoreSettings { cache_dir, cache_limit_bytes: None, memory_limit_bytes: None, threads: 1 };
    let (store, location) =
        (GraphStore::new(Storage::default(), settings), Location::parse(folder.path().to_str().unwrap()));
    store.unwrap().open(&location.unwrap(), &GraphOptions::default(), &Progress::default()).is_ok()
}

fn read_message(bytes: &[u8]) -> bool {
    let request = Request::decode(bytes);
    if let Ok(request) = &request {
        Request::decode(&encode_line(request).unwrap()).unwrap();
    }
    if let Ok(Request::Hello(hello)) = &request {
        return StreamConfig::parse(b"names_weights: {a: 1}", &FILE, &hello.overrides).is_ok();
    }
    if let Ok(Request::Sample(request)) = &request {
        return request.value_count().is_ok();
    }
    request.is_ok() | serde_json::from_slice::<Reply>(bytes).is_ok()
}

fn read_frame(bytes: &[u8]) -> bool {
    let Ok(batch) = Batch::decode(bytes) else { return false };
    std::hint::black_box((format!("{batch:?}"), batch.plan(), batch.state(), batch.weights(), batch.num_seeds()));
    std::hint::black_box((batch.node_source(), batch.edge_index(), batch.hops(), batch.edge_label_index()));
    std::hint::black_box(batch.nodes("feat").map(|feat| feat.values::<f32>()));
    true
}

fn read_checkpoint(bytes: &[u8]) -> bool {
    static STREAM: LazyLock<StreamConfig> = LazyLock::new(|| {
        let text = "{sources: [g, g], names: [acm, dblp], global_batch_size: 5, schedule:
            [{schedule_type: changing, init_weights: [1, 0], end_weights: [1, 3], steps: 9e15}]}";
        StreamConfig::parse(text.as_bytes(), &FILE, &Map::new()).unwrap()
    });
    let Ok(mut stored) = serde_json::from_slice(bytes) else { return false };
    let (Ok(_), Ok(state)) = (crate::client::take_pending(&mut stored), Checkpoint::from_json(&stored)) else {
        return false;
    };
    let stored = serde_json::to_value(&state).unwrap();
    assert_eq!(Checkpoint::from_json(&stored).unwrap(), state);
    // With the stored fingerprints, the stored positions and debts are used.
    let data = |index: usize| {
        let digits = stored["sources"]["fingerprint"][index].as_str().unwrap_or_default();
        SourceData {
            seed_count: 100,
            fingerprint: u64::from_str_radix(digits, 16).unwrap_or(0),
            ..SourceData::default()
        }
    };
    let mixer = STREAM.mixer([0, 1].map(data), Default::default());
    mixer.check_fit(&state, &Map::new()).ok();
    take_steps(&mixer, state);
    true
}

fn take_steps(mixer: &Mixer, mut state: Checkpoint) {
    let mut seeds = Vec::new();
    for mix in (0..3).map_while(|_| mixer.advance(&mut state)) {
        let may_be_short = mixer.mode == crate::mix::Mode::Eval || mixer.has_limits();
        assert!(may_be_short || mix.counts.iter().sum::<u64>() == mixer.global_batch_size);
        mixer.rank_seeds(&mix, 0, mixer.global_batch_size.div_ceil(8) as u32, &mut seeds);
        assert!(seeds.iter().all(|seed| seed.index < mixer.sources[seed.source as usize].data.seed_count));
    }
}

/// A manifest's magic, version and checksum.
const HEADER_BYTES: usize = 20;

/// A compiled graph whose tables are gone, so that a damaged entry is refused and not built again.
struct CachedGraph {
    store: GraphStore,
    location: Location,
    key: String,
    manifest_file: PathBuf,
    manifest: Vec<u8>,
    _folder: TempDir,
}

impl CachedGraph {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let (tables, cache_dir) = (folder.path().join("graph"), folder.path().join("cache"));
        fs::create_dir(&tables).unwrap();
        fs::write(tables.join("nodes.csv"), "id,label,split\n0,1,train\n1,0,val\n").unwrap();
        fs::write(tables.join("edges.csv"), "src,dst,time\n0,1,5\n1,1,6\n").unwrap();
        fs::write(tables.join("graph.yaml"), "edges: [{reverse: back}]").unwrap();
        let entries = cache_dir.join("graphs-v2");
        let settings = StoreSettings { cache_dir, cache_limit_bytes: None, memory_limit_bytes: None, threads: 1 };
        let store = GraphStore::new(Storage::default(), settings).unwrap();
        let location = Location::parse(tables.to_str().unwrap()).unwrap();
        let key =
            store.open(&location, &GraphOptions::default(), &Progress::default()).unwrap().graph.cache_key.clone();
        fs::remove_dir_all(tables).unwrap();
        let manifest_file = entries.join(&key).join("manifest");
        Self { manifest: fs::read(&manifest_file).unwrap(), manifest_file, store, location, key, _folder: folder }
    }
}

/// Input that looks like JSON gets a header with the right checksum, which a fuzzer would never find.
fn read_manifest(bytes: &[u8]) -> bool {
    thread_local!(static GRAPH: CachedGraph = CachedGraph::new());
    GRAPH.with(|graph| {
        let header = [&graph.manifest[..HEADER_BYTES - 8], &xxh3_64(bytes).to_le_bytes()].concat();
        fs::remove_file(&graph.manifest_file).unwrap();
        fs::write(&graph.manifest_file, [if bytes.starts_with(b"{") { &header[..] } else { &[] }, bytes].concat())
            .unwrap();
        let found = graph.store.reopen(&graph.location, &graph.key, &GraphOptions::default(), &Default::default());
        found.is_ok_and(|found| found.is_some())
    })
}

#[cfg(fuzzing)]
#[allow(unsafe_code)]
mod libfuzzer {
    use super::*;

    static TARGET: LazyLock<&Target> = LazyLock::new(|| {
        let name = std::env::var("FUZZ_TARGET").unwrap();
        TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
    });

    #[unsafe(no_mangle)]
    extern "C" fn LLVMFuzzerInitialize(_count: *mut i32, _arguments: *mut u8) -> i32 {
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(format!("corpus/seed-{number}"), seed).unwrap();
        }
        0
    }

    #[unsafe(no_mangle)]
    extern "C" fn LLVMFuzzerTestOneInput(bytes: *const u8, length: usize) -> i32 {
        // SAFETY: libFuzzer passes `length` bytes, never at null, that stay unchanged during the call.
        (TARGET.read)(unsafe { std::slice::from_raw_parts(bytes, length) });
        0
    }
}

#[test]
fn a_manifest_may_name_only_files_in_its_own_folder() {
    let manifest = String::from_utf8(CachedGraph::new().manifest[HEADER_BYTES..].to_vec()).unwrap();
    let record = &serde_json::from_str::<serde_json::Value>(&manifest).unwrap()["files"]["packed"];
    let with_file = |name| manifest.replacen(r#""files":{"#, &format!(r#""files":{{"{name}":{record},"#), 1);
    assert!(read_manifest(with_file("packed").as_bytes()));
    assert!(!read_manifest(with_file("./packed").as_bytes()));
}

#[test]
fn each_target_takes_its_seeds_and_refuses_noise() {
    for Target { name, read, seeds } in TARGETS {
        let seeds = seeds();
        assert!(!seeds.is_empty() && !read(b"{\xff\0"), "{name}");
        for seed in seeds {
            assert!(read(&seed), "{name}: {}", String::from_utf8_lossy(&seed));
        }
    }
}
