//! A keyed permutation that gives any one element in constant time and memory.
//!
//! Checkpoints store only a position in this order, so the order is part of their format.

const FEISTEL_ROUNDS: u64 = 8;
/// Up to this length, a Feistel network's halves are too narrow to make all orders about equally likely.
const SHORT_LENGTH: u64 = 32;

/// Mixes two words into one that looks random (SplitMix64's output function, applied twice).
pub fn hash(key: u64, value: u64) -> u64 {
    scramble(key ^ scramble(value))
}

fn scramble(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// Where the permutation of `0..length` that each key names sends its index.
///
/// Each round waits for the one before, so several indices at once take little longer than one.
pub fn permute<const N: usize>(keys: [u64; N], length: u64, indices: [u64; N]) -> [u64; N] {
    debug_assert!(indices.iter().all(|index| *index < length));
    if length <= SHORT_LENGTH {
        return std::array::from_fn(|lane| follow_fisher_yates(keys[lane], length, indices[lane]));
    }
    // Permute the next power of two, and go on along the cycle until it is back in range: under two rounds on average.
    let bits = u64::BITS - (length - 1).leading_zeros();
    let mut indices = feistel(keys, bits, indices);
    for (key, index) in keys.into_iter().zip(&mut indices) {
        while *index >= length {
            [*index] = feistel([key], bits, [*index]);
        }
    }
    indices
}

/// Follows one element through the swaps of a Fisher-Yates shuffle.
fn follow_fisher_yates(key: u64, length: u64, mut index: u64) -> u64 {
    for last in index.max(1)..length {
        let other = hash(key, last) % (last + 1);
        if index == last {
            index = other;
        } else if index == other {
            index = last;
        }
    }
    index
}

fn feistel<const N: usize>(keys: [u64; N], bits: u32, indices: [u64; N]) -> [u64; N] {
    let low_bits = bits / 2;
    let (low_mask, high_mask) = ((1 << low_bits) - 1, (1 << (bits - low_bits)) - 1);
    let (mut high, mut low) = (indices.map(|index| index >> low_bits), indices.map(|index| index & low_mask));
    for round in (0..FEISTEL_ROUNDS).step_by(2) {
        for lane in 0..N {
            high[lane] = high[lane].wrapping_add(hash(keys[lane], round << 32 | low[lane])) & high_mask;
        }
        for lane in 0..N {
            low[lane] = low[lane].wrapping_add(hash(keys[lane], (round + 1) << 32 | high[lane])) & low_mask;
        }
    }
    std::array::from_fn(|lane| high[lane] << low_bits | low[lane])
}
