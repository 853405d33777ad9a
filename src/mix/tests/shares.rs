//! How many seeds each source gives.

use super::super::apportion::{Claim, Debt, apportion};
use super::*;

/// The furthest that any source strays from its weights, in seeds (or steps, at `level: batch`).
fn worst_drift(mixer: &Mixer, steps: u64) -> f64 {
    let batch_size = mixer.global_batch_size as f64;
    let unit = if mixer.level == Level::Batch { batch_size } else { 1.0 };
    let (mut state, mut owed, mut worst) = (Checkpoint::new(0), vec![0.0; mixer.sources.len()], 0.0);
    for _ in 0..steps {
        let mix = mixer.advance(&mut state).unwrap();
        assert_eq!(mix.counts.iter().sum::<u64>(), mixer.global_batch_size);
        if mixer.level == Level::Batch {
            assert!(mix.counts.contains(&mixer.global_batch_size));
        }
        for ((owed, weight), count) in owed.iter_mut().zip(mix.weights).zip(mix.counts) {
            assert!(weight > 0.0 || count == 0, "a source with no weight was drawn");
            *owed += (weight * batch_size - count as f64) / unit;
            worst = owed.abs().max(worst);
        }
    }
    worst
}

#[test]
fn random_schedules_do_not_drift_and_never_draw_a_zero_weight() {
    for seed in 0..400 {
        let drift = worst_drift(&random_mixer(&mut Rng::with_seed(seed), 32), 150);
        assert!(drift < 1.5, "seed {seed}: {drift}");
    }
}

#[test]
fn a_schedule_built_to_hurt_stays_under_the_logarithmic_bound() {
    // Each step shares one seed between one source fewer, so the last debts grow as a harmonic sum.
    let count = 32;
    let names: Vec<_> = (0..count).map(|number| format!("s{number:02}")).collect();
    let stage = |served| {
        let init = weights(&(0..count).map(|number| f64::from(number >= served)).collect::<Vec<_>>());
        Stage { end: init.clone(), init, steps: 1 }
    };
    let mixer = Mixer {
        schedule: Schedule::new((0..count).map(stage).collect()),
        ..constant_mixer(&names.iter().map(|name| (name.as_str(), 10, 1.0)).collect::<Vec<_>>(), 1)
    };
    let drift = worst_drift(&mixer, 40);
    assert!(2.5 < drift && drift < 1.0 + f64::from(count).ln(), "{drift}");
}

#[test]
fn a_weight_of_one_in_two_thousand_is_delivered_at_batch_size_seven() {
    let mixer = constant_mixer(&[("common", 100, 0.9995), ("rare", 100, 0.0005)], 7);
    let mut state = Checkpoint::new(0);
    assert_eq!((0..20_000).map(|_| mixer.advance(&mut state).unwrap().counts[1]).sum::<u64>(), 70);
    assert!(worst_drift(&mixer, 20_000) < 0.501);
}

#[test]
fn apportioning_equals_granting_one_unit_at_a_time_and_conserves_debt() {
    const ONE: Debt = 1 << 64;
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (count, units) = (1 << rng.usize(0..=3), rng.u64(1..30));
        // Quarters make ties common, and equal weights of a power of two make the accrued debt exact.
        let before: Vec<_> = (0..count).map(|_| rng.i128(-40..40) * ONE / 4).collect();
        let claim = |source| Claim {
            source,
            name: names[source],
            weight: 1.0 / count as f64,
            debt: before[source],
            granted: 0,
        };
        let mut claims: Vec<_> = (0..count).rev().map(claim).collect();
        apportion(&mut claims, units);
        claims.sort_by_key(|claim| claim.source);

        let mut debts: Vec<_> = before.iter().map(|debt| debt + Debt::from(units) * ONE / count as Debt).collect();
        for _ in 0..units {
            *debts.iter_mut().rev().max().unwrap() -= ONE;
        }
        assert_eq!(claims.iter().map(|claim| claim.debt).collect::<Vec<_>>(), debts, "seed {seed}");
        assert_eq!(claims.iter().map(|claim| claim.granted).sum::<u64>(), units);
    }
}

#[test]
fn debts_always_add_up_to_exactly_zero() {
    let mixer = constant_mixer(&[("a", 9, 0.1), ("b", 9, 0.7), ("c", 9, 1e-30), ("d", 9, 1.0 / 3.0)], 1 << 24);
    let mut state = Checkpoint::new(0);
    for _ in 0..1000 {
        mixer.advance(&mut state);
        assert_eq!(state.places.iter().map(|place| place.debt).sum::<Debt>(), 0);
    }
}

#[test]
fn a_changing_stage_starts_and_ends_on_its_written_weights() {
    let changing = |steps| Stage { init: weights(&[4.0, 0.0]), end: weights(&[0.0, 9.0]), steps };
    let even = Stage { init: weights(&[1.0, 1.0]), end: weights(&[1.0, 1.0]), steps: 2 };
    let schedule = Schedule::new(vec![even.clone(), changing(0), changing(1), even, changing(5)]);
    let second: Vec<_> = (0..12).chain([u64::MAX]).map(|step| schedule.weights_at(step)[1]).collect();
    assert_eq!(second, [0.5, 0.5, 1.0, 0.5, 0.5, 0.0, 0.25, 0.5, 0.75, 1.0, 1.0, 1.0, 1.0]);
}

#[test]
fn weights_are_normalised_at_any_scale_and_bad_ones_refused() {
    for scale in [5e-324, 1.0, f64::MAX] {
        assert_eq!(weights(&[scale, 0.0, scale]).as_slice(), [0.5, 0.0, 0.5]);
    }
    for bad in [&[][..], &[0.0, 0.0], &[1.0, -0.1], &[1.0, f64::NAN], &[f64::INFINITY]] {
        assert_eq!(Weights::normalise(bad), None);
    }
}

#[test]
fn total_steps_ends_the_stream() {
    let mixer = Mixer { total_steps: Some(3), ..constant_mixer(&[("a", 5, 1.0)], 2) };
    let mut state = Checkpoint::new(0);
    assert_eq!(std::iter::from_fn(|| mixer.advance(&mut state)).map(|mix| mix.step).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!((state.step(), mixer.end_step()), (3, Some(3)));
}
