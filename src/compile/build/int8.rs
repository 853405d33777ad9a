//! Writes features as one byte each. docs/int8.md says what becomes of each kind of value.

use std::borrow::Cow;
use std::ops::Range;

use super::context::CompileContext;
use super::derived::as_singles;
use crate::compile::CompileError;
use crate::graph::{Column, NAN_CODE, Scales};
use crate::work::ITEM_BYTES;

const MOST_CODE: f64 = 127.0;
/// Outliers are looked for among so many rows, evenly spaced.
const SAMPLE_ROWS: usize = 4096;
/// Fewer values than this have no bulk that others could lie far from.
const LEAST_BULK: usize = 20;
/// Where outliers leave the bulk of a column fewer codes than this, it has lost its meaning.
const LEAST_BULK_CODES: f32 = 8.0;

/// Of one column's numbers.
#[derive(Clone, Copy)]
struct Spread {
    least: f32,
    most: f32,
    has_fraction: bool,
}

struct Features<'a> {
    column: &'a Column,
    width: usize,
    row_count: usize,
    /// Starts a message about them.
    owner: &'a str,
}

/// The codes go to `file`, and the [`Scales`] to `scales_file`.
pub fn write(
    context: &CompileContext,
    column: &Column,
    [file, scales_file]: [&str; 2],
    owner: &str,
) -> Result<(), CompileError> {
    let (width, row_count) = (column.width.unwrap_or(1), column.bytes().len().checked_div(column.row_bytes()));
    let features = Features { column, width, row_count: row_count.unwrap_or(0), owner };
    let stretch_rows = ITEM_BYTES / size_of::<Spread>() / width.max(1);
    context.progress.begin("converting `feat` to int8", 2 * features.row_count as u64);

    let (mut spreads, mut has_nan) = (vec![Spread::NONE; width], false);
    let measure = |rows: Range<usize>| {
        context.progress.advance(rows.len() as u64);
        features.measure(rows)
    };
    context.pipeline.stretches(features.row_count, stretch_rows, measure, |(more, found_nan)| {
        spreads.iter_mut().zip(more).for_each(|(spread, more)| spread.widen(more));
        has_nan |= found_nan;
        Ok(())
    })?;
    let (scales, offsets) = spreads.iter().map(|spread| spread.scale_and_offset()).unzip();
    let scales = Scales { scales, offsets, has_nan };
    features.check_outliers(&spreads, &scales)?;

    let mut writer = context.staging.create(file)?;
    let encode = |rows: Range<usize>| {
        context.progress.advance(rows.len() as u64);
        Ok(features.encode(rows, &scales))
    };
    context.pipeline.stretches(features.row_count, stretch_rows, encode, |codes| writer.append(&codes))?;
    writer.finish()?;
    let mut writer = context.staging.create(scales_file)?;
    writer.append(&scales.to_values())?;
    writer.finish().map(drop)
}

impl Features<'_> {
    fn values(&self, values: Range<usize>) -> Cow<'_, [f32]> {
        let size = self.column.dtype.size_bytes();
        as_singles(self.column.dtype, &self.column.bytes()[values.start * size..values.end * size])
    }

    /// Also says whether any value is NaN.
    fn measure(&self, rows: Range<usize>) -> Result<(Vec<Spread>, bool), CompileError> {
        let values = self.values(rows.start * self.width..rows.end * self.width);
        if let Some(index) = values.iter().position(|value| value.is_infinite()) {
            let (number, position) = (rows.start + index / self.width, index % self.width);
            return Err(CompileError::message(format!(
                "{} have {} in column {position} of `feat` at number {number}, or a number too large for float32, \
                 and int8 has no code for that; make it smaller or NaN, or choose another `feature_dtype`",
                self.owner, values[index]
            )));
        }
        let mut spreads = vec![Spread::NONE; self.width];
        for row in values.chunks_exact(self.width) {
            for (spread, &value) in spreads.iter_mut().zip(row).filter(|(_, value)| !value.is_nan()) {
                spread.widen(Spread { least: value, most: value, has_fraction: value != value as i64 as f32 });
            }
        }
        Ok((spreads, values.iter().any(|value| value.is_nan())))
    }

    fn check_outliers(&self, spreads: &[Spread], scales: &Scales) -> Result<(), CompileError> {
        let rows = (0..self.row_count).step_by(self.row_count.div_ceil(SAMPLE_ROWS).max(1));
        for (position, (Spread { least, most, .. }, scale)) in spreads.iter().zip(&scales.scales).enumerate() {
            let cells = rows.clone().map(|row| row * self.width + position);
            let sample = cells.map(|cell| self.values(cell..cell + 1)[0]).filter(|value| !value.is_nan());
            let bulk = bulk(sample.collect()).filter(|[from, to]| from < to && to - from < LEAST_BULK_CODES * scale);
            if let Some([from, to]) = bulk.filter(|_| !spreads[position].is_exact()) {
                return Err(CompileError::message(format!(
                    "{} have values from {least} to {most} in column {position} of `feat`, but nearly all lie between \
                     {from} and {to}, and int8 could hardly tell those apart; clip the column or take its logarithm, or \
                     choose another `feature_dtype`",
                    self.owner
                )));
            }
        }
        Ok(())
    }

    fn encode(&self, rows: Range<usize>, Scales { scales, offsets, .. }: &Scales) -> Vec<i8> {
        let values = self.values(rows.start * self.width..rows.end * self.width);
        let mut codes = Vec::with_capacity(values.len());
        for row in values.chunks_exact(self.width) {
            codes.extend(row.iter().zip(scales).zip(offsets).map(|((&value, &scale), &offset)| {
                let code = ((f64::from(value) - f64::from(offset)) / f64::from(scale)).clamp(-MOST_CODE, MOST_CODE);
                if value.is_nan() { NAN_CODE } else { (code + 0.5f64.copysign(code)) as i8 }
            }));
        }
        codes
    }
}

/// The range of all but the outermost hundredth at each end. Zeros do not count, or sparse columns would have no other.
fn bulk(mut values: Vec<f32>) -> Option<[f32; 2]> {
    let zero = values.contains(&0.0).then_some(0.0);
    values.retain(|value| *value != 0.0);
    let (count, cut) = (Some(values.len()).filter(|count| *count >= LEAST_BULK)?, values.len().div_ceil(100));
    let [from, to] = [cut, count - 1 - cut].map(|rank| *values.select_nth_unstable_by(rank, f32::total_cmp).1);
    Some([from.min(zero.unwrap_or(from)), to.max(zero.unwrap_or(to))])
}

impl Spread {
    const NONE: Self = Self { least: f32::INFINITY, most: f32::NEG_INFINITY, has_fraction: false };

    #[inline]
    fn widen(&mut self, other: Self) {
        self.least = if other.least < self.least { other.least } else { self.least };
        self.most = if other.most > self.most { other.most } else { self.most };
        self.has_fraction |= other.has_fraction;
    }

    /// Whether each value gets a code of its own.
    fn is_exact(self) -> bool {
        self.least >= self.most || !self.has_fraction && f64::from(self.most - self.least) <= 2.0 * MOST_CODE
    }

    fn scale_and_offset(self) -> (f32, f32) {
        let (least, most) = (f64::from(self.least), f64::from(self.most));
        match () {
            () if least > most => (1.0, 0.0),
            () if least == most => (1.0, self.least),
            () if self.is_exact() => (1.0, 0f64.clamp(most - MOST_CODE, least + MOST_CODE) as f32),
            () if least <= 0.0 && 0.0 <= most => {
                // One code is given up, so that zero can have one exactly.
                let scale = short_scale((most - least) / (2.0 * MOST_CODE - 1.0));
                let zero_code = (-least / f64::from(scale)).ceil() - MOST_CODE;
                (scale, -scale * zero_code as f32)
            }
            () => (short_scale((most - least) / (2.0 * MOST_CODE)), least.midpoint(most) as f32),
        }
    }
}

/// A little larger, with its last eight bits clear, so that its product with any code is exact in float32.
fn short_scale(scale: f64) -> f32 {
    f32::from_bits(((scale as f32).max(f32::MIN_POSITIVE).to_bits() | 0xff) + 1)
}
