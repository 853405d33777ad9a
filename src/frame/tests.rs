use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamReader;

use super::*;

struct TestColumn {
    field: Field,
    extent: Extent,
    bytes: Vec<u8>,
}

fn own<T: Element>(name: &str, values: &[T]) -> TestColumn {
    let field = Field { name: name.into(), dtype: T::DTYPES[0], width: None };
    TestColumn { field, extent: Extent::Own(values.len()), bytes: bytemuck::cast_slice(values).to_vec() }
}

fn slice(name: &str, of: usize, rows: std::ops::Range<usize>) -> TestColumn {
    TestColumn { extent: Extent::Slice { of, rows }, ..own::<i64>(name, &[]) }
}

/// Seed 7 hears from 8 and 9; the second hop finds nothing.
fn columns() -> Vec<TestColumn> {
    let mut feat = own("nodes/feat", &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0]);
    (feat.field.width, feat.extent) = (Some(2), Extent::Own(3));
    vec![
        own("node_ids", &[7i64, 8, 9]),
        own("edge_index", &[1i64, 2, 0, 0]),
        own("step", &[5u64]),
        own("plan", &[u64::MAX]),
        own("state", b"{}"),
        own("weights", &[1.0f64]),
        own("counts", &[1i64]),
        own("num_sampled_nodes", &[1i64, 2, 0]),
        own("num_sampled_edges", &[2i64, 0]),
        own("node_source", &[0i32; 3]),
        own("hop/0/indptr", &[0i64, 2]),
        slice("hop/0/indices", 1, 0..2),
        slice("hop/0/reverse_column_node_ids", 0, 0..1),
        slice("hop/0/reverse_row_node_ids", 0, 0..3),
        own("hop/1/indptr", &[0i64, 0, 0]),
        slice("hop/1/indices", 1, 2..2),
        slice("hop/1/reverse_column_node_ids", 0, 1..3),
        own::<i64>("hop/1/reverse_edge_ids", &[]),
        own::<i32>("hop/1/type_per_edge", &[]),
        feat,
    ]
}

fn encode_over(columns: &[TestColumn], old_byte: u8) -> Vec<u8> {
    let description = Description { sources: vec!["a".into()], node_types: vec!["node".into()], ..Default::default() };
    let schema = FrameSchema::new(&description, columns.iter().map(|column| column.field.clone()).collect());
    let mut layout = FrameLayout::default();
    layout.arrange(&schema, columns.iter().map(|column| column.extent.clone()));
    let mut frame = vec![old_byte; layout.frame_bytes()];
    layout.write(&schema, &mut frame, |index, bytes| bytes.copy_from_slice(&columns[index].bytes));
    frame
}

fn encode(columns: &[TestColumn]) -> Vec<u8> {
    encode_over(columns, 0)
}

#[test]
fn a_frame_reads_back() {
    let frame = encode(&columns());
    let batch = Batch::decode(&[&frame[..], b"rest of the slot"].concat()).unwrap();
    assert_eq!(batch.frame(), frame);
    assert_eq!((batch.step(), batch.plan(), batch.state(), batch.num_seeds()), (5, u64::MAX, &b"{}"[..], 1));
    assert_eq!(batch.edge_index(), [[1, 2], [0, 0]]);
    assert_eq!((batch.hops()[0].indices, batch.hops()[1].reverse_column_node_ids), (&[1, 2][..], &[8, 9][..]));
    let feat = batch.nodes("feat").unwrap();
    assert_eq!((feat.rows(), feat.width(), feat.values::<i32>()), (3, Some(2), None));
    assert_eq!(feat.values::<f32>().unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn arrow_reads_the_payload() {
    let frame = encode(&columns());
    let batches: Vec<_> = StreamReader::try_new(&frame[64..], None).unwrap().map(Result::unwrap).collect();
    assert_eq!((batches.len(), batches[0].num_rows()), (1, 1));
    let column = |name| batches[0].column_by_name(name).unwrap().as_list::<i64>().value(0);
    assert_eq!(column("hop/1/reverse_column_node_ids").as_primitive::<Int64Type>().values(), &[8, 9]);
    assert_eq!(column("nodes/feat").as_fixed_size_list().value(2).as_primitive::<Float32Type>().values(), &[4.0, 5.0]);
}

#[test]
fn an_absent_field_differs_from_an_empty_one() {
    let batch = Batch::decode(&encode(&columns())).unwrap();
    let [first, second] = batch.hops()[..] else { panic!("two hops were written") };
    assert_eq!((first.reverse_edge_ids, first.type_per_edge, second.reverse_row_node_ids), (None, None, None));
    assert_eq!((second.reverse_edge_ids, second.type_per_edge), (Some(&[][..]), Some(&[][..])));
}

#[test]
fn every_dtype_reads_back() {
    for dtype in Dtype::ALL {
        let mut columns = columns();
        let field = Field { name: "nodes/x".into(), dtype, width: Some(3) };
        let bytes: Vec<u8> = (0..9 * dtype.size_bytes() as u8).collect();
        columns.push(TestColumn { field, extent: Extent::Own(3), bytes: bytes.clone() });
        let batch = Batch::decode(&encode(&columns)).unwrap();
        assert_eq!(batch.nodes("x").map(|x| (x.dtype(), x.bytes())), Some((dtype, &bytes[..])));
        assert_eq!(serde_json::to_value(dtype).unwrap(), dtype.name());
    }
}

#[test]
fn slices_share_bytes_and_reading_in_place_copies_nothing() {
    let buffer = Buffer::from(&encode(&columns())[..]);
    let batch = Batch::from_buffer(buffer.clone()).unwrap();
    assert_eq!(batch.hops()[1].reverse_column_node_ids.as_ptr(), batch.node_ids()[1..].as_ptr());
    let feat = batch.nodes("feat").unwrap().bytes().as_ptr();
    assert!(buffer.as_ptr_range().contains(&feat));
    assert_eq!((feat.addr() - buffer.as_ptr().addr()) % 64, 0);
}

#[test]
fn every_byte_is_written() {
    assert_eq!(encode_over(&columns(), 0x00), encode_over(&columns(), 0xff));
}

#[test]
fn another_version_is_refused_with_both_numbers() {
    let mut frame = encode(&columns());
    frame[8] = 2;
    let message = Batch::decode(&frame).unwrap_err().to_string();
    assert!(message.contains("has format version 2, but this client reads version 1"), "{message}");
    assert!(matches!(Batch::decode(b"PAR1 and so on, and so on"), Err(FrameError::Magic)));
}

#[test]
fn every_truncation_is_refused() {
    let frame = encode(&columns());
    for length in 0..frame.len() {
        assert!(matches!(Batch::decode(&frame[..length]), Err(FrameError::Truncated { .. })), "at {length} bytes");
    }
}

#[test]
fn misaligned_memory_is_refused_in_place_and_can_be_copied() {
    let shifted = Buffer::from(&[&[0][..], &encode(&columns())].concat()[..]).slice(1);
    assert_eq!(Batch::decode(&shifted).unwrap().node_ids(), [7, 8, 9]);
    assert!(matches!(Batch::from_buffer(shifted), Err(FrameError::Misaligned)));
}

#[test]
fn a_missing_column_is_named() {
    let mut columns = columns();
    columns.retain(|column| column.field.name != "counts");
    let message = Batch::decode(&encode(&columns)).unwrap_err().to_string();
    assert_eq!(message, "the frame is damaged: it has no int64 column `counts`");
}

#[test]
fn a_damaged_frame_is_an_error_or_a_usable_batch() {
    let frame = encode(&columns());
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..3_000 {
        let mut frame = frame.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..frame.len());
            frame[at] = [0, 0x80, 0xff, random.u8(..)][random.usize(..4)];
        }
        match Batch::decode(&frame) {
            Ok(batch) => assert_eq!(batch.hops().len() + 1, batch.num_sampled_nodes().len(), "{batch:?}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 500, "only {refused} were refused");
}

#[test]
fn counts_that_overflow_panic_no_reader() {
    let mut columns = columns();
    columns.retain(|column| column.field.name != "num_sampled_nodes");
    columns.push(own("num_sampled_nodes", &[i64::MAX; 3]));
    assert_eq!(Batch::decode(&encode(&columns)).unwrap().nodes_of_type(None).unwrap().count(), 3);
}
