//! Random text files against what was written. In tests a chunk is a few lines, so cells are cut everywhere.

use std::collections::BTreeSet;
use std::io::Cursor;

use arrow_cast::display::array_value_to_string;
use arrow_ipc::reader::StreamReader;

use crate::compile::StoreSettings;
use crate::compile::testing::TestGraph;
use crate::graph::{Graph, GraphOptions};
use crate::work::Progress;

fn open(files: &TestGraph, random: &mut fastrand::Rng) -> Result<std::sync::Arc<Graph>, String> {
    let store = files.store(StoreSettings { threads: random.usize(1..5), ..files.settings() });
    let opened = store.open(&files.location(), &GraphOptions::default(), &Progress::default());
    opened.map(|opened| opened.graph).map_err(|error| error.to_string())
}

fn ids(graph: &Graph) -> Vec<String> {
    let batches =
        StreamReader::try_new(Cursor::new(graph.node_types[0].ids.map.bytes()), None).unwrap().map(Result::unwrap);
    let texts = |ids: arrow_array::ArrayRef| (0..ids.len()).map(move |row| array_value_to_string(&ids, row).unwrap());
    batches.flat_map(|batch| texts(batch.column(0).clone())).collect()
}

fn edges(graph: &Graph) -> Vec<[String; 2]> {
    let (ids, edges) = (ids(graph), &graph.edge_types[0]);
    let ends = edges.src.values::<u32>().iter().zip(edges.dst.values::<u32>());
    ends.map(|(src, dst)| [src, dst].map(|&end| ids[end as usize].clone())).collect()
}

#[test]
fn cells_come_back_as_they_were_written_and_an_error_names_its_line() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (delimiter, is_spark) = (random.choice([",", "\t", ";"]).unwrap(), random.bool());
        let mut cell = |max_len| match random.u8(..3) {
            0 => random.u32(..50).to_string(),
            _ => {
                let len = random.usize(..max_len);
                let middle =
                    (0..len).map(|_| random.choice(["a", "é", ",", "\t", "\n", "\"", "\\", " ", "#"]).unwrap());
                format!("<{}>", String::from_iter(middle))
            }
        };
        let rows: Vec<_> = (0..40).map(|_| [cell(4), cell(4), cell(150)]).collect();
        let written = |cell: &String| match () {
            () if cell.parse::<u32>().is_ok() => cell.clone(),
            () if is_spark => format!("\"{}\"", cell.replace('\\', r"\\").replace('"', "\\\"")),
            () => format!("\"{}\"", cell.replace('"', "\"\"")),
        };
        let mut text = ["src", "dst", "note\n"].join(delimiter);
        for row in &rows {
            text += &row.each_ref().map(written).join(delimiter);
            text += random.choice(["\n", "\n", "\n\n", "\n# \"a note\n"]).unwrap();
        }
        let (last_line, line_end) = (text.lines().count() + 1, random.choice(["\n", "\r\n", "\r"]).unwrap());
        let quotes = if is_spark { "backslash" } else { "doubled" };
        let files = TestGraph::new().yaml(&format!("edges: [{{quotes: {quotes}, comment: '#', string_ids: true}}]"));

        let files = files.file("edges.csv", text.replace('\n', line_end));
        let expected: Vec<_> = rows.into_iter().map(|[src, dst, _]| [src, dst]).collect();
        assert_eq!(edges(&open(&files, &mut random).unwrap()), expected, "seed {seed}");

        let files = files.file("edges.csv", (text + &["1", "", "x"].join(delimiter)).replace('\n', line_end));
        let error = open(&files, &mut random).unwrap_err();
        assert!(error.contains(&format!("line {last_line}: `dst` is null")), "seed {seed}: {error}");
    }
}

#[test]
fn integers_of_any_spread_are_numbered_by_rank() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let spans =
            [0..40, 0..3000, -90..90, (1 << 24) - 50..(1 << 24) + 9000, 1 << 40..(1 << 40) + 99, i64::MIN..i64::MAX];
        let spans = [0; 2].map(|_| random.choice(&spans).unwrap().clone());
        let mut id = || random.clone().i64(random.choice(&spans).unwrap().clone());
        let mut rows: Vec<_> = (0..150).map(|_| [id(), id()]).collect();
        rows.extend_from_within(..);
        let lines = rows.iter().map(|[src, dst]| format!("{src},{dst}\n"));
        let files = TestGraph::new().file("edges.csv", format!("src,dst\n{}", String::from_iter(lines)));

        let graph = open(&files, &mut random).unwrap();
        let distinct = BTreeSet::from_iter(rows.iter().flatten());
        assert_eq!(ids(&graph), Vec::from_iter(distinct.iter().map(ToString::to_string)), "seed {seed}");
        assert_eq!(edges(&graph), Vec::from_iter(rows.iter().map(|row| row.map(|id| id.to_string()))), "seed {seed}");
    }
}
