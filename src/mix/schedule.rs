//! The weight of each source at each step.

use serde::Serialize;

/// One weight per source: finite, not negative, and adding up to 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Weights(Vec<f64>);

impl Weights {
    /// None if a weight is negative or not finite, or if none is above zero.
    pub fn normalise(written: &[f64]) -> Option<Self> {
        if written.iter().any(|weight| !weight.is_finite() || *weight < 0.0) {
            return None;
        }
        // Summed in sorted order, so that reordering the sources cannot change the rounding.
        let mut sorted = written.to_vec();
        sorted.sort_by(f64::total_cmp);
        let largest = sorted.last().copied().filter(|largest| *largest > 0.0)?;
        let scale = if sorted.iter().sum::<f64>().is_finite() { 1.0 } else { largest };
        let total: f64 = sorted.iter().map(|weight| weight / scale).sum();
        Some(Self(written.iter().map(|weight| weight.abs() / scale / total).collect()))
    }

    /// Each size to the power 1 / `temperature`. None if all are 0.
    pub fn by_size(sizes: impl Iterator<Item = u64> + Clone, temperature: f64) -> Option<Self> {
        let powers =
            |unit: f64| Vec::from_iter(sizes.clone().map(|size| libm::pow(size as f64 / unit, 1.0 / temperature)));
        // Only a low temperature needs the second try, and the first gives the very weights of sizes written out.
        Self::normalise(&powers(1.0)).or_else(|| Self::normalise(&powers(sizes.clone().max()? as f64)))
    }

    /// The others share the weight of the sources that `is_out`. None if no weight is left.
    pub fn without(mut weights: Vec<f64>, is_out: impl Fn(usize) -> bool) -> Option<Vec<f64>> {
        let mut has_changed = false;
        for (_, weight) in weights.iter_mut().enumerate().filter(|(source, weight)| **weight > 0.0 && is_out(*source)) {
            (*weight, has_changed) = (0.0, true);
        }
        // Normalising a second time may change the last bit.
        if has_changed { Self::normalise(&weights).map(Self::into_vec) } else { Some(weights) }
    }

    pub fn into_vec(self) -> Vec<f64> {
        self.0
    }

    pub fn as_slice(&self) -> &[f64] {
        &self.0
    }
}

/// A straight line from `init` at the stage's first step to `end` at its last. They are equal in a `const` stage.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stage<W = Weights> {
    pub init: W,
    pub end: W,
    pub steps: u64,
}

/// Stages in order. After the last one, its final weights hold.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Schedule {
    stages: Vec<Stage>,
    /// The step before which each stage ends.
    #[serde(skip)]
    ends: Vec<u64>,
}

impl Schedule {
    /// `stages` is not empty, and each has one weight per source.
    pub fn new(stages: Vec<Stage>) -> Self {
        assert!(!stages.is_empty(), "a schedule has at least one stage");
        let ends = stages.iter().scan(0u64, |end, stage| {
            *end = end.saturating_add(stage.steps);
            Some(*end)
        });
        Self { ends: ends.collect(), stages }
    }

    pub fn constant(weights: Weights) -> Self {
        Self::new(vec![Stage { init: weights.clone(), end: weights, steps: 0 }])
    }

    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// For each stage, the step before which it ends.
    pub fn stage_ends(&self) -> &[u64] {
        &self.ends
    }

    /// Whether that step or a later one gives this source a weight above zero.
    pub fn gives_weight_from(&self, step: u64, source: usize) -> bool {
        let first = self.ends.partition_point(|end| *end <= step).min(self.stages.len() - 1);
        self.stages[first..].iter().zip(&self.ends[first..]).any(|(stage, end_step)| {
            let uses_init = stage.steps > 1 && step < end_step - 1;
            stage.end.0[source] > 0.0 || uses_init && stage.init.0[source] > 0.0
        })
    }

    pub fn weights_at(&self, step: u64) -> Vec<f64> {
        let index = self.ends.partition_point(|end| *end <= step).min(self.stages.len() - 1);
        let (stage, end_step) = (&self.stages[index], self.ends[index]);
        if step >= end_step.saturating_sub(1) {
            return stage.end.0.clone();
        }
        let progress = (step - (end_step - stage.steps)) as f64 / (stage.steps - 1) as f64;
        stage.init.0.iter().zip(&stage.end.0).map(|(init, end)| init + (end - init) * progress).collect()
    }
}
