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

/// Where the permutation of `0..length` that `key` names sends `index`.
pub fn permute(key: u64, length: u64, index: u64) -> u64 {
    debug_assert!(index < length);
    if length <= SHORT_LENGTH {
        return follow_fisher_yates(key, length, index);
    }
    // Permute the next power of two, and go on along the cycle until it is back in range: under two rounds on average.
    let bits = u64::BITS - (length - 1).leading_zeros();
    let mut index = feistel(key, bits, index);
    while index >= length {
        index = feistel(key, bits, index);
    }
    index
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

fn feistel(key: u64, bits: u32, index: u64) -> u64 {
    let low_bits = bits / 2;
    let (low_mask, high_mask) = ((1 << low_bits) - 1, (1 << (bits - low_bits)) - 1);
    let (mut high, mut low) = (index >> low_bits, index & low_mask);
    for round in (0..FEISTEL_ROUNDS).step_by(2) {
        high = high.wrapping_add(hash(key, round << 32 | low)) & high_mask;
        low = low.wrapping_add(hash(key, (round + 1) << 32 | high)) & low_mask;
    }
    high << low_bits | low
}
