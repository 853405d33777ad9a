//! Files that only some streams need, made from a compiled graph.

use std::borrow::Cow;
use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::context::CompileContext;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::cache::CacheEntry;
use crate::frame::Dtype;
use crate::graph::Number;
use crate::graph::{Column, Csc, TimeKind, TimedEdge};
use crate::work::ITEM_BYTES;

/// Writes a column's values as another float type. `owner` starts a message about them. `earlier` has the first of
/// them already.
pub fn convert(
    context: &CompileContext,
    column: &Column,
    to: Dtype,
    file: &str,
    owner: &str,
    earlier: Option<&CacheEntry>,
) -> Result<(), CompileError> {
    let (from, name) = (column.dtype, &column.name);
    let earlier = earlier.and_then(|entry| Some((entry, entry.stored(file).ok()?.map.bytes().len() / to.size_bytes())));
    let first_value = earlier.map_or(0, |(_, value_count)| value_count);
    let value_count = (column.bytes().len() / from.size_bytes()).saturating_sub(first_value);
    context.progress.begin(format!("converting `{name}` to {to}"), value_count as u64);

    let convert = |range: Range<usize>| {
        let range = first_value + range.start..first_value + range.end;
        let bytes = &column.bytes()[range.start * from.size_bytes()..range.end * from.size_bytes()];
        let values = || bytes.chunks_exact(from.size_bytes()).map(|bytes| Number::read(from, bytes).as_f64());
        let (converted, has_infinity) = narrow(&as_singles(from, bytes), to);
        if has_infinity {
            let results = converted.chunks_exact(to.size_bytes()).map(|bytes| Number::read(to, bytes).as_f64());
            let mut pairs = values().zip(results).zip(range.clone());
            if let Some(((value, _), index)) =
                pairs.find(|((value, result), _)| value.is_finite() && result.is_infinite())
            {
                let number = index / column.width.unwrap_or(1);
                return Err(CompileError::message(format!(
                    "{owner} have {value} in `{name}` at number {number}, which is too large for {to}; scale the \
                     column, or choose another `feature_dtype`"
                )));
            }
        }
        context.progress.advance(range.len() as u64);
        Ok(converted)
    };
    let mut writer = context.staging.create(file)?;
    context.pipeline.stretches(value_count, ITEM_BYTES / 4, convert, |converted| writer.append(&converted))?;
    let converted = writer.finish()?;
    let Some((entry, _)) = earlier else { return Ok(()) };
    context.staging.remove(file)?;
    context.staging.extend(entry, file, converted.bytes())
}

pub(super) fn as_singles(from: Dtype, bytes: &[u8]) -> Cow<'_, [f32]> {
    match from {
        Dtype::Float32 => bytemuck::cast_slice(bytes).into(),
        _ => bytes.chunks_exact(from.size_bytes()).map(|bytes| Number::read(from, bytes).as_f64() as f32).collect(),
    }
}

/// The bytes of the values as `to`, and whether any of those is infinite.
fn narrow(singles: &[f32], to: Dtype) -> (Vec<u8>, bool) {
    match to {
        Dtype::Float16 => {
            let mut halves = vec![f16::ZERO; singles.len()];
            halves.convert_from_f32_slice(singles);
            (bytemuck::cast_slice(halves.reinterpret_cast()).to_vec(), halves.iter().any(|half| half.is_infinite()))
        }
        Dtype::Bfloat16 => {
            let halves: Vec<_> = singles.iter().copied().map(bf16::from_f32).collect();
            (bytemuck::cast_slice(halves.reinterpret_cast()).to_vec(), halves.iter().any(|half| half.is_infinite()))
        }
        _ => (bytemuck::cast_slice(singles).to_vec(), singles.iter().any(|single| single.is_infinite())),
    }
}

/// Writes the numbers of a type's nodes, the oldest first.
pub fn order_by_time(context: &CompileContext, times: &Column, kind: TimeKind, file: &str) -> Result<(), CompileError> {
    context.progress.begin("putting the nodes in time order", 0);
    let mut nodes = SpillVec::<[i64; 2]>::zeroed(context, times.bytes().len() / times.row_bytes())?;
    for (number, node) in nodes.iter_mut().enumerate() {
        *node = [times.time_key(number, kind), number as i64];
    }
    nodes.sort_unstable();
    let mut writer = context.staging.create(file)?;
    nodes.iter().try_for_each(|&[_, number]| writer.append(&[number as u32]))?;
    writer.finish().map(drop)
}

/// Writes the edges of a CSC that has times, the oldest first.
pub fn order_edges_by_time(context: &CompileContext, csc: &Csc, file: &str) -> Result<(), CompileError> {
    context.progress.begin("putting the edges in time order", 0);
    let (offsets, times) = (csc.offsets(), csc.times().unwrap_or_default());
    let mut edges = SpillVec::<TimedEdge>::zeroed(context, times.len())?;
    let mut receiver = 0;
    for (index, (edge, (&time, &sender))) in edges.iter_mut().zip(times.iter().zip(csc.senders())).enumerate() {
        while offsets.get(receiver + 1) <= index as u64 {
            receiver += 1;
        }
        *edge = TimedEdge { time, ends: [sender, receiver as u32] };
    }
    edges.sort_unstable();
    let mut writer = context.staging.create(file)?;
    writer.append(&edges)?;
    writer.finish().map(drop)
}

/// Writes the running sum of the weights within each column of the CSC.
pub fn accumulate(context: &CompileContext, csc: &Csc, weights: &Column, file: &str) -> Result<(), CompileError> {
    let (offsets, numbers, entry_count) = (csc.offsets(), csc.edge_numbers(), csc.senders().len());
    context.progress.begin("adding up the weights", entry_count as u64);
    let gather = |range: Range<usize>| -> Result<Vec<f64>, _> {
        Ok(range.map(|entry| weights.number(numbers.get(entry) as usize).as_f64()).collect())
    };

    let mut writer = context.staging.create(file)?;
    let (mut entry, mut next_node, mut sum) = (0, 0, 0.0);
    context.pipeline.stretches(entry_count, ITEM_BYTES / 8, gather, |mut values| {
        for value in &mut values {
            while offsets.get(next_node) == entry {
                (next_node, sum) = (next_node + 1, 0.0);
            }
            sum += *value;
            *value = sum;
            entry += 1;
        }
        context.progress.advance(values.len() as u64);
        writer.append(&values)
    })?;
    writer.finish().map(drop)
}
