//! What the hot path asks of the processor, behind safe functions. None of it changes any result.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as arch;

pub const LINE_BYTES: usize = 64;

/// The instructions that may be used. The default is the best that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// With the bit instructions that came alongside it.
    has_avx2: bool,
}

impl Default for Cpu {
    fn default() -> Self {
        #[cfg(target_arch = "x86_64")]
        let has_avx2 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        #[cfg(not(target_arch = "x86_64"))]
        let has_avx2 = false;
        Self { has_avx2 }
    }
}

impl Cpu {
    #[cfg(test)]
    pub const PORTABLE: Self = Self { has_avx2: false };

    /// Runs `work`, compiled for these instructions. Only what is inlined into it gains, so mark it `inline(always)`.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `has_avx2` is only true where all four features were detected.
            return unsafe { with_avx2(work) };
        }
        work()
    }
}

/// Starts loading `values[index]` into the cache. The index may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that faults on no address, and every x86-64 processor has SSE.
    unsafe {
        arch::_mm_prefetch::<{ arch::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
