//! What the bytes of features under `feature_dtype: int8` mean.

/// The code of NaN. Numbers have the codes above it.
pub const NAN_CODE: i8 = i8::MIN;

/// For each column of `feat`: a value is its code times `scales`, plus `offsets`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scales {
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
    pub has_nan: bool,
}

impl Scales {
    /// As the cache keeps them.
    pub fn to_values(&self) -> Vec<f32> {
        [&[f32::from(self.has_nan)][..], &self.scales, &self.offsets].concat()
    }

    pub fn from_values(values: &[f32]) -> Option<Self> {
        let (has_nan, rest) = values.split_first()?;
        let (scales, offsets) = rest.split_at(rest.len() / 2);
        Some(Self { scales: scales.to_vec(), offsets: offsets.to_vec(), has_nan: *has_nan != 0.0 })
    }
}
