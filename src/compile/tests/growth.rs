//! Graphs that grow part by part, against the same parts compiled at once.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crate::compile::StoreSettings;
use crate::compile::testing::{TestGraph, features, ints, texts};
use crate::graph::{Column, Columns, Graph, GraphOptions};
use crate::work::Progress;

/// The indexes of text depend on when each value came, and batches do not have them.
fn values_of(column: &Column) -> Vec<u8> {
    let Some(texts) = &column.texts else { return column.bytes().to_vec() };
    let texts: Vec<_> = texts.iter().collect();
    let rows = bytemuck::cast_slice::<_, i32>(column.bytes()).iter().map(|&index| texts.get(index as usize));
    format!("{:?}", Vec::from_iter(rows)).into()
}

/// All that batches are made of.
pub(super) fn contents(graph: &Graph) -> Vec<Vec<u8>> {
    let of_columns = |columns: &Columns| {
        let splits = columns
            .splits
            .iter()
            .flat_map(|it| [it.codes.bytes().to_vec(), format!("{:?}", (&it.names, &it.counts)).into()]);
        Vec::from_iter(columns.iter().map(values_of).chain(splits))
    };
    let mut contents = vec![format!("{:?}", (graph.content_hash, graph.numbering())).into_bytes()];
    for nodes in &graph.node_types {
        contents.extend(of_columns(&nodes.columns).into_iter().chain([nodes.ids.map.bytes().to_vec()]));
    }
    for whole in graph.whole.iter() {
        contents.extend(of_columns(&whole.table.columns).into_iter().chain([whole.table.ids.map.bytes().to_vec()]));
        let arrays = whole.members.iter().flat_map(|members| members.listed.iter().chain([&members.starts]));
        contents.extend(arrays.map(|array| array.bytes().to_vec()));
    }
    for edges in &graph.edge_types {
        let arrays = [&edges.src, &edges.dst, &edges.csc.offsets, &edges.csc.senders, &edges.csc.edge_numbers];
        contents.extend(of_columns(&edges.columns).into_iter().chain(arrays.map(|array| array.bytes().to_vec())));
    }
    contents
}

#[test]
fn a_graph_grown_in_steps_is_the_one_compiled_at_once_and_keeps_its_numbers() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (has_table, id_form) = (random.bool(), random.u8(..3));
        let ids = |numbers: &[i64]| match id_form {
            0 => ints(numbers.iter().copied()),
            1 => ints(numbers.iter().map(|number| number << 22)),
            _ => texts(numbers.iter().map(|number| format!("n{number}"))),
        };
        let keys = random.choice(["undirected: true", "reverse: back, directed: true", "directed: true"]).unwrap();
        let mut files = TestGraph::new().yaml(&format!("append: true\nedges: [{{{keys}}}]")).wide(random.bool());
        let mut unused: Vec<i64> = (0..200).collect();
        random.shuffle(&mut unused);
        let (mut known, mut before) = (Vec::new(), None::<Arc<Graph>>);
        for day in 0..8 {
            let new = unused.split_off(unused.len() - random.usize(usize::from(day == 0)..20));
            known.extend(&new);
            if has_table && (day == 0 || !new.is_empty() || random.bool()) {
                let splits =
                    texts(new.iter().map(|_| random.choice(&["train", "val", "aside"][..1 + day.min(2)]).unwrap()));
                let columns =
                    [("id", ids(&new)), ("feat", features(1, new.iter().map(|&id| id as f32))), ("split", splits)];
                files = files.table(&format!("nodes/{day}"), columns);
            }
            if day == 0 || random.u8(..4) > 0 {
                let len = random.usize(usize::from(seed > 3)..60);
                let [src, dst] = [0; 2].map(|_| Vec::from_iter((0..len).map(|_| *random.choice(&known).unwrap())));
                let columns = [("src", ids(&src)), ("dst", ids(&dst)), ("time", ints(src.iter().map(|_| day as i64)))];
                files = files.table(&format!("edges/{day}"), columns);
            }
            if day < 7 && random.u8(..3) == 0 {
                continue;
            }

            let memory_limit_bytes = [None, Some(4 << 10)][random.usize(..2)];
            let settings = StoreSettings { memory_limit_bytes, threads: random.usize(1..4), ..files.settings() };
            let (options, empty_cache) = (GraphOptions::default(), tempfile::tempdir().unwrap());
            let grown = files.store(settings).open(&files.location(), &options, &Progress::default()).unwrap().graph;
            let fresh = files.store(StoreSettings { cache_dir: empty_cache.path().into(), ..files.settings() });
            let at_once = fresh.open(&files.location(), &options, &Progress::default()).unwrap().graph;
            assert!(contents(&grown) == contents(&at_once), "seed {seed}, day {day}");
            if let Some(before) = before.replace(grown.clone()) {
                assert_eq!(grown.numbering(), before.numbering(), "seed {seed}");
                assert!(grown.edge_types[0].src.bytes().starts_with(before.edge_types[0].src.bytes()), "seed {seed}");
                let counts = before.part_counts().unwrap();
                let again = fresh.open_first_parts(&files.location(), counts, &options, &Progress::default());
                assert!(contents(&again.unwrap().unwrap()) == contents(&before), "seed {seed}, day {day}");
            }
        }
    }
}

#[test]
fn large_features_are_not_copied_and_a_graph_that_is_open_stays_as_it_was() {
    const WIDTH: usize = 1 << 12;
    let nodes = |rows: std::ops::Range<i64>, value| {
        [("id", ints(rows.clone())), ("feat", features(WIDTH, std::iter::repeat_n(value, WIDTH * rows.count())))]
    };
    let files = TestGraph::new().yaml("append: true").table("nodes/0", nodes(0..1024, 1.0));
    let files = files.table("edges/0", [("src", ints([0])), ("dst", ints([1]))]);
    let open = |files: &TestGraph| files.open(&GraphOptions::default());
    let inode =
        |graph: &Graph| graph.node_types[0].columns[0].stored().share_for_long().unwrap().metadata().unwrap().ino();
    let values = |graph: &Graph| bytemuck::cast_slice::<_, f32>(graph.node_types[0].columns[0].bytes()).to_vec();
    let expected = |added: &[f32]| Vec::from_iter([1.0; 1024].iter().chain(added).flat_map(|&value| [value; WIDTH]));

    let first = open(&files);
    let files = files.table("nodes/1", nodes(1024..1026, 2.0));
    let second = open(&files);
    assert_eq!(inode(&second), inode(&first));
    assert!(first.check_sound().is_ok() && values(&first) == expected(&[]) && values(&second) == expected(&[2.0; 2]));

    // With the second version forgotten, the first grows again, as after a compile that was killed.
    let entries = files.cache_dir().join("graphs-v2");
    let forget = |graph: &Graph| fs::remove_dir_all(entries.join(&graph.cache_key)).unwrap();
    forget(&second);
    let files = files.table("nodes/1", nodes(1024..1027, 2.0));
    let longer = open(&files);
    assert!(inode(&longer) == inode(&first) && values(&longer) == expected(&[2.0; 3]));

    forget(&longer);
    let files = files.table("nodes/1", nodes(1024..1025, 3.0));
    let other = open(&files);
    assert!(inode(&other) != inode(&first) && values(&other) == expected(&[3.0]));
    assert!(longer.check_sound().is_ok() && values(&longer) == expected(&[2.0; 3]));
}

#[test]
fn converted_features_grow_in_place_too() {
    const WIDTH: usize = 1 << 12;
    let options = GraphOptions { feature_dtype: Some(crate::config::FeatureDtype::Bfloat16), ..Default::default() };
    let mut files = TestGraph::new().yaml("append: true").table("edges/0", [("src", ints([0])), ("dst", ints([1]))]);
    let mut inodes = Vec::new();
    for (day, rows) in [0..2048, 2048..2050, 2050..2051].into_iter().enumerate() {
        let values = rows.clone().flat_map(|row| [(row % 7) as f32; WIDTH]);
        files = files.table(&format!("nodes/{day}"), [("id", ints(rows.clone())), ("feat", features(WIDTH, values))]);
        let graph = files.open(&options);
        let column = &graph.node_types[0].columns[0];
        let expected = (0..rows.end).flat_map(|row| [half::bf16::from_f32((row % 7) as f32).to_bits(); WIDTH]);
        assert!(bytemuck::cast_slice::<_, u16>(column.bytes()).iter().copied().eq(expected), "day {day}");
        inodes.push(column.stored().share_for_long().unwrap().metadata().unwrap().ino());
    }
    assert_eq!(inodes, [inodes[0]; 3]);
}
