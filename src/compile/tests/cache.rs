//! The cache under eviction, deletion and damage. What a trainer sees of those is tested from Python.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::compile::cache::{Cache, Lookup, Staging};
use crate::compile::testing::{TestGraph, features, ints};
use crate::compile::*;
use crate::config::{FeatureDtype, Task};
use crate::graph::{Graph, GraphOptions};
use crate::work::Progress;

fn ring(node_count: u32) -> TestGraph {
    let edges: Vec<_> = (0..node_count).map(|node| (node, (node + 1) % node_count)).collect();
    let feat = features(1, (0..node_count).map(|node| node as f32));
    TestGraph::plain(node_count, &edges).table("nodes", [("id", ints(0..node_count.into())), ("feat", feat)])
}

fn open(store: &GraphStore, files: &TestGraph, options: &GraphOptions) -> Arc<Graph> {
    store.open(&files.location(), options, &Progress::default()).unwrap().graph
}

fn halves() -> GraphOptions {
    GraphOptions { feature_dtype: Some(FeatureDtype::Float16), ..Default::default() }
}

fn root(files: &TestGraph) -> PathBuf {
    files.cache_dir().join("graphs-v2")
}

fn writable(path: &Path) -> File {
    fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
    File::options().write(true).open(path).unwrap()
}

#[test]
fn a_version_can_be_reopened_for_as_long_as_it_is_cached() {
    let (files, options) = (TestGraph::plain(3, &[(0, 1)]), GraphOptions::default());
    let cache_key = files.open(&options).cache_key.clone();
    let reopen = |files: &TestGraph| {
        files.store(files.settings()).reopen(&files.location(), &cache_key, &options, &Progress::default())
    };
    let files =
        files.table("edges", [("src", ints(0..100)), ("dst", ints(0..100))]).table("nodes", [("id", ints(0..100))]);
    assert_eq!(files.open(&options).edge_count(), 100);
    assert_eq!(reopen(&files).unwrap().unwrap().edge_count(), 1);
    fs::remove_dir_all(files.cache_dir()).unwrap();
    assert!(reopen(&files).unwrap().is_none());
}

#[test]
fn a_hold_spares_a_graph_and_what_is_derived_from_it_until_it_is_dropped() {
    let files = ring(10);
    let cache_key = files.open(&halves()).cache_key.clone();
    let kept_count = || {
        let entries = fs::read_dir(root(&files)).unwrap().map(|entry| entry.unwrap().file_name());
        entries.filter(|name| name.to_str().unwrap().starts_with(&cache_key)).count()
    };
    let tight_store = || files.store(StoreSettings { cache_limit_bytes: Some(1), ..files.settings() });
    let (store, other_store) = (tight_store(), tight_store());

    let hold = store.keep_in_cache(vec![cache_key.clone(), "../unknown".to_owned()]);
    open(&other_store, &ring(11), &GraphOptions::default());
    assert_eq!(kept_count(), 2);
    open(&store, &files, &GraphOptions { feature_dtype: Some(FeatureDtype::Bfloat16), ..Default::default() });
    open(&store, &ring(12), &GraphOptions::default());
    assert_eq!(kept_count(), 3);
    drop(hold);
    open(&store, &ring(13), &GraphOptions::default());
    assert_eq!(kept_count(), 0);
}

#[test]
fn a_file_that_is_cut_short_reads_as_zeros_and_its_graph_stays_damaged() {
    let files = ring(5000);
    let store = files.store(files.settings());
    let graph = open(&store, &files, &GraphOptions::default());
    let last_feature = |graph: &Graph| graph.node_types[0].columns[0].number(4999).as_f64();
    assert!(!graph.is_damaged());

    let path = root(&files).join(&graph.cache_key).join("packed");
    let (sound, modified) = (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
    let file = writable(&path);
    file.set_len(0).unwrap();
    assert_eq!(last_feature(&graph), 0.0);
    // With the file as it was, only the fault tells of the zeros.
    file.write_all_at(&sound, 0).unwrap();
    file.set_modified(modified).unwrap();
    assert!(graph.is_damaged());

    let again = open(&store, &files, &GraphOptions::default());
    assert_eq!((last_feature(&again), again.is_damaged(), graph.is_damaged()), (4999.0, false, true));
}

#[test]
fn a_build_whose_files_are_disturbed_starts_again() {
    type Disturb = fn(&Path);
    let disturbances: [Disturb; 4] = [
        |folder| fs::remove_dir_all(folder.ancestors().nth(3).unwrap()).unwrap(),
        |folder| fs::remove_file(folder.join("values")).unwrap(),
        |folder| writable(&folder.join("values")).write_all_at(b"other", 0).unwrap(),
        |folder| writable(&folder.join("values")).set_len(1).unwrap(),
    ];
    // One array is packed, and the other has a file of its own.
    for values in [vec![7u8; 100], vec![7; 16 << 20]] {
        for disturb in disturbances {
            let (folder, build_count) = (tempfile::tempdir().unwrap(), Cell::new(0));
            let cache = Cache::new(&folder.path().join("cache"), None).unwrap();
            let build = |staging: &Staging| {
                let mut writer = staging.create("values")?;
                writer.append(&values)?;
                writer.finish()?;
                if build_count.replace(build_count.get() + 1) == 0 {
                    disturb(staging.scratch_folder());
                }
                Ok(())
            };
            let (entry, _) = cache.find_or_build(Lookup::Key("a-b"), &Progress::default(), build).unwrap();
            assert!(build_count.get() >= 2 && entry.stored("values").unwrap().map.bytes() == values);
        }
    }
}

#[test]
fn nothing_is_derived_from_a_graph_that_is_damaged_meanwhile() {
    let files = ring(5000);
    let store = files.store(files.settings());
    let derived_name = {
        let cache_key = open(&store, &files, &halves()).cache_key.clone();
        let names = fs::read_dir(root(&files)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.into_iter().find(|name| name.starts_with(&format!("{cache_key}."))).unwrap()
    };
    // The lock of another builder holds the conversion back until the graph has been opened, and then damaged.
    let claimed = root(&files).join("building").join(&derived_name);
    fs::rename(root(&files).join(&derived_name), &claimed).unwrap();
    let claim = File::open(claimed).unwrap();
    claim.lock().unwrap();
    let progress = Progress::default();
    let graph = std::thread::scope(|scope| {
        let opening = scope.spawn(|| store.open(&files.location(), &halves(), &progress));
        while !progress.to_string().starts_with("waiting for a compile") {
            assert!(!opening.is_finished());
            std::thread::yield_now();
        }
        let pack = writable(&root(&files).join(derived_name.split('.').next().unwrap()).join("packed"));
        pack.write_all_at(&vec![0; pack.metadata().unwrap().len() as usize], 0).unwrap();
        drop(claim);
        opening.join().unwrap().unwrap().graph
    });
    assert_eq!(graph.node_types[0].columns[0].number(1000).as_f64(), 1000.0);
}

#[test]
fn a_batch_looks_at_a_column_with_a_file_of_its_own_only_if_it_gathers_it() {
    let feat = features(1024, std::iter::repeat_n(1.0, 4 << 20));
    let files = TestGraph::plain(1, &[(0, 0)]).table("nodes", [("id", ints(0..4096)), ("feat", feat)]);
    let graph = files.open(&GraphOptions::default());
    let feat = graph.node_types[0].columns[0].clone();
    assert_eq!([graph.files_read(Task::Node, &[]).count(), graph.files_read(Task::Node, &[&feat]).count()], [1, 2]);
}
