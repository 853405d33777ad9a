//! Writes features as one byte each. docs/int8.md says what becomes of each kind of value.

use std::borrow::Cow;
use std::ops::Range;

use super::context::CompileContext;
use super::derived::as_singles;
use crate::compile::CompileError;
use crate::graph::{Column, NAN_CODE, Scales};
use crate::work::ITEM_BYTES;

const MOST_CODE: f64 = 127.0;
/// Beyond it, a code times its scale could overflow float32.
const MOST_VALUE: f32 = 1e37;
/// Outliers are judged by so many of a column's different values.
const SAMPLE_LEN: usize = 64;
/// Values that are closer than this share of their size differ only by rounding.
const NOISE: f32 = 1e-5;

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
        if let Some(index) = values.iter().position(|value| value.abs() > MOST_VALUE) {
            let (number, position) = (rows.start + index / self.width, index % self.width);
            return Err(CompileError::message(format!(
                "{} have {:e} in column {position} of `feat` at number {number}, and int8 has no code for what is infinite \
                 or beyond {MOST_VALUE:e}; make it smaller or NaN, or choose another `feature_dtype`",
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

    /// Refuses a column in which outliers leave most of the different values one or two codes to share.
    fn check_outliers(&self, spreads: &[Spread], scales: &Scales) -> Result<(), CompileError> {
        let rounded = (0..self.width).filter(|&position| !spreads[position].is_exact());
        let mut samples: Vec<_> = rounded.map(|position| (position, ValueSample::default())).collect();
        for row in 0..if samples.is_empty() { 0 } else { self.row_count } {
            let values = self.values(row * self.width..(row + 1) * self.width);
            samples.iter_mut().for_each(|(position, sample)| sample.add(values[*position]));
        }
        for (position, sample) in samples {
            let values = sample.sorted();
            let code = |value: &f32| code_of(*value, scales.scales[position], scales.offsets[position]);
            let is_crowded = |most: &&[f32]| {
                let span = i32::from(code(&most[most.len() - 1])) - i32::from(code(&most[0]));
                span <= 1 && most.len() > 1 + span as usize
            };
            if let Some([from, .., to]) = values.windows(values.len() / 2 + 1).find(is_crowded) {
                let Spread { least, most, .. } = spreads[position];
                return Err(CompileError::message(format!(
                    "{} have values from {least} to {most} in column {position} of `feat`, so int8 could not tell apart \
                     the many that lie near {from} to {to}; clip the column, take its logarithm, write NaN for what is \
                     missing, or choose another `feature_dtype`",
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
            codes.extend(
                row.iter().zip(scales).zip(offsets).map(|((&value, &scale), &offset)| code_of(value, scale, offset)),
            );
        }
        codes
    }
}

#[inline]
fn code_of(value: f32, scale: f32, offset: f32) -> i8 {
    let code = ((f64::from(value) - f64::from(offset)) / f64::from(scale)).clamp(-MOST_CODE, MOST_CODE);
    if value.is_nan() { NAN_CODE } else { (code + 0.5f64.copysign(code)) as i8 }
}

/// A fair sample of a column's different numbers, however rare each is: those with the lowest hashes.
#[derive(Default)]
struct ValueSample(Vec<(u32, f32)>);

impl ValueSample {
    #[inline]
    fn add(&mut self, value: f32) {
        let mixed = value.to_bits().wrapping_mul(0x9e37_79b1);
        let hash = (mixed ^ mixed >> 16).wrapping_mul(0x85eb_ca6b);
        if self.0.get(SAMPLE_LEN - 1).is_none_or(|(highest, _)| hash < *highest)
            && !value.is_nan()
            && let Err(place) = self.0.binary_search_by_key(&hash, |(hash, _)| *hash)
        {
            self.0.insert(place, (hash, value));
            self.0.truncate(SAMPLE_LEN);
        }
    }

    fn sorted(self) -> Vec<f32> {
        let mut values: Vec<_> = self.0.into_iter().map(|(_, value)| value).collect();
        values.sort_by(f32::total_cmp);
        values.dedup_by(|later, earlier| *later - *earlier <= NOISE * earlier.abs());
        values
    }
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
