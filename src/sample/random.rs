//! Random numbers that follow from what they are for, and from nothing else.
//!
//! The arithmetic is spelled out because batches must not change with a library's version.

use xxhash_rust::xxh3::xxh3_64;

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A hash of a purpose, such as (seed, source, step, hop, node).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    pub fn of_name(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    /// The key of a narrower purpose: SplitMix64's output at index `subgraph`.
    #[inline(always)]
    pub fn with(self, subgraph: impl Into<u64>) -> Self {
        let state = self.0.wrapping_add(subgraph.into().wrapping_add(1).wrapping_mul(GOLDEN_RATIO));
        let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(state ^ state >> 31)
    }

    #[inline(always)]
    pub fn draws(self) -> Draws {
        Draws(self.0)
    }

    /// A random number for one of many nodes, in arithmetic narrow enough to vectorise. No two nodes get the same.
    #[inline(always)]
    pub fn rank(self, node: u32) -> u32 {
        let state = (node ^ self.0 as u32).wrapping_mul(0xed5a_d4bb);
        let state = (state ^ state >> 16).wrapping_add((self.0 >> 32) as u32).wrapping_mul(0xac4c_1b51);
        let state = (state ^ state >> 15).wrapping_mul(0x3184_8bab);
        state ^ state >> 14
    }
}

impl From<Key> for u64 {
    #[inline(always)]
    fn from(key: Key) -> Self {
        key.0
    }
}

/// The random numbers of one key, by wyrand.
pub struct Draws(u64);

impl Draws {
    #[inline(always)]
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x2d35_8dcc_aa6c_78a5);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0x8bb8_4b93_962e_acc9);
        (product >> 64) as u64 ^ product as u64
    }

    /// Uniform in `0..end`, to within `end` members in 2^64.
    #[inline(always)]
    pub fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.bits()) * end as u128) >> 64) as usize
    }

    /// Uniform in `0.0..1.0`.
    #[inline(always)]
    pub fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }
}
