//! Turns weights into whole seeds without drift.
//!
//! Rounding each step on its own would never draw a weight of 0.001. So each source carries a debt: what its weights
//! have asked for, less what it has given. Debts are fixed-point numbers, so that they add up exactly on every host.

use std::cmp::Reverse;

/// A number of seeds, or with `level: node` of nodes, with `FRACTION_BITS` bits after the point.
pub type Debt = i128;

pub const FRACTION_BITS: u32 = 64;
pub const ONE: Debt = 1 << FRACTION_BITS;

/// A source whose weight at this step is above zero.
pub struct Claim<'a> {
    pub source: usize,
    /// Breaks ties, so that the order of the sources decides nothing.
    pub name: &'a str,
    pub weight: f64,
    pub debt: Debt,
    pub granted: u64,
}

/// Adds each claim's share of `units` to its debt, then grants the units to the largest debts.
pub fn apportion(claims: &mut [Claim], units: u64) {
    accrue(claims, units);
    grant(claims, units);
    for claim in claims {
        claim.debt -= Debt::from(claim.granted) * ONE;
    }
}

fn accrue(claims: &mut [Claim], units: u64) {
    let mut unshared = ONE;
    for claim in claims.iter_mut() {
        let share = rounded_share(claim);
        claim.debt += share * Debt::from(units);
        unshared -= share;
    }
    if let Some(heaviest) = heaviest(claims) {
        claims[heaviest].debt += unshared * Debt::from(units);
    }
}

/// What each claim's debt grows by with one unit.
pub fn shares(claims: &[Claim]) -> Vec<Debt> {
    let mut shares: Vec<_> = claims.iter().map(rounded_share).collect();
    if let Some(heaviest) = heaviest(claims) {
        shares[heaviest] += ONE - shares.iter().sum::<Debt>();
    }
    shares
}

fn rounded_share(claim: &Claim) -> Debt {
    // Converting to 64 bits takes one instruction, and to 128 a call.
    let scaled = claim.weight * ONE as f64;
    if claim.weight < 1.0 { Debt::from(scaled as u64) } else { scaled as Debt }
}

/// It absorbs the weights' rounding error, so that a step adds exactly the debt that it pays.
fn heaviest(claims: &[Claim]) -> Option<usize> {
    let by_weight =
        claims.iter().enumerate().max_by(|(_, a), (_, b)| a.weight.total_cmp(&b.weight).then(b.name.cmp(a.name)));
    by_weight.map(|(index, _)| index)
}

/// The same as granting one unit at a time to the largest remaining debt, in time that does not depend on `units`.
fn grant(claims: &mut [Claim], units: u64) {
    let whole = |claim: &Claim| (claim.debt >> FRACTION_BITS) as i64;
    let Some(highest) = claims.iter().map(whole).max() else { return };

    // Find the lowest level to which `units` can pay down the whole part of every debt.
    let cost = |level: i64| claims.iter().map(|claim| (whole(claim) - level).max(0) as u64).sum::<u64>();
    let (mut too_low, mut level) = (highest - units as i64 - 1, highest);
    // Debts add up to about `units`, so that level is nearly always next to 0.
    for guess in [0, -1, 1] {
        if too_low < guess && guess < level {
            if cost(guess) <= units { level = guess } else { too_low = guess }
        }
    }
    while level - too_low > 1 {
        let middle = too_low + (level - too_low) / 2;
        if cost(middle) <= units { level = middle } else { too_low = middle }
    }
    let left_over = (units - cost(level)) as usize;
    for claim in claims.iter_mut() {
        claim.granted = (whole(claim) - level).max(0) as u64;
    }

    // More claims than `left_over` now stand at that level, or a lower one would have been affordable.
    let rest = |claim: &Claim| claim.debt - Debt::from(claim.granted) * ONE;
    let fraction =
        |claim: &Claim| if (rest(claim) >> FRACTION_BITS) as i64 == level { Some(claim.debt as u64) } else { None };
    let mut fractions: Vec<u64> = claims.iter().filter_map(fraction).collect();
    let threshold = *fractions.select_nth_unstable_by_key(left_over, |&fraction| Reverse(fraction)).1;
    let (mut tied, mut left_over) = (Vec::new(), left_over);
    for claim in claims.iter_mut() {
        match fraction(claim) {
            Some(fraction) if fraction > threshold => (claim.granted, left_over) = (claim.granted + 1, left_over - 1),
            Some(fraction) if fraction == threshold => tied.push(claim),
            _ => {}
        }
    }
    tied.select_nth_unstable_by_key(left_over, |claim| claim.name);
    for claim in &mut tied[..left_over] {
        claim.granted += 1;
    }
}
