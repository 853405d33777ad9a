//! What the hot path asks of the processor, behind safe functions. None of it changes any result.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as arch;

pub const LINE_BYTES: usize = 64;
/// A prefetch holds the processor up until its page has been looked up. Those of so many in a row overlap.
pub const PAGES_AT_ONCE: usize = 16;

/// How this processor is best used. The default finds out.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// With the bit instructions that came alongside it.
    has_avx2: bool,
    /// Whether a large copy is faster through [`stream`].
    pub likes_streaming: bool,
}

impl Default for Cpu {
    #[cfg(target_arch = "x86_64")]
    fn default() -> Self {
        // Family 6, model 85: the Xeons from Skylake to Cooper Lake, whose non-temporal stores are slow.
        const SKYLAKE_SERVER: u32 = 0x5_0650;
        #[allow(unused_unsafe, reason = "only older compilers ask for it")]
        // SAFETY: every x86-64 processor has CPUID.
        let signature = unsafe { arch::__cpuid(1) }.eax;
        Self {
            has_avx2: is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("popcnt"),
            likes_streaming: signature & 0xfff_0ff0 != SKYLAKE_SERVER,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn default() -> Self {
        Self { has_avx2: false, likes_streaming: false }
    }
}

impl Cpu {
    #[cfg(test)]
    pub const PORTABLE: Self = Self { has_avx2: false, likes_streaming: false };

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

/// Starts loading `values[index]` into the second-level cache, which can wait for about twice as many lines at a time
/// as the first. The index may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that faults on no address, and every x86-64 processor has SSE.
    unsafe {
        arch::_mm_prefetch::<{ arch::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Fills `out` with the pieces, end to end, by non-temporal stores: they write whole lines to memory without first
/// reading them, and leave the cache to the graph.
#[inline(always)]
pub fn stream<'a>(pieces: impl Iterator<Item = &'a [u8]>, mut out: &mut [u8]) {
    // Pieces have any size and alignment, so they are put together into whole lines here first.
    const STAGE_BYTES: usize = 2048;
    let mut stage = [0; STAGE_BYTES];
    let mut start = out.as_ptr().addr() % LINE_BYTES;
    let mut end = start;
    let _fence = Fence;
    for mut piece in pieces {
        while let Some((fitting, rest)) = piece.split_at_checked(STAGE_BYTES - end) {
            stage[end..].copy_from_slice(fitting);
            let written;
            (written, out) = out.split_at_mut(STAGE_BYTES - start);
            // SAFETY: nothing here touches `written` again, and the caller gets it back only after the fence.
            unsafe { copy_without_fence(&stage[start..], written) };
            (piece, start, end) = (rest, 0, 0);
        }
        stage[end..][..piece.len()].copy_from_slice(piece);
        end += piece.len();
    }
    out.copy_from_slice(&stage[start..end]);
}

/// Completes non-temporal stores when it is dropped.
struct Fence;

impl Drop for Fence {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE.
        unsafe {
            arch::_mm_sfence();
        }
    }
}

/// # Safety
///
/// A [`Fence`] must be dropped before `to` is accessed again.
#[inline(always)]
unsafe fn copy_without_fence(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if let Ok(lines) = bytemuck::try_cast_slice_mut::<u8, [arch::__m128i; 4]>(to) {
        for (to, from) in lines.iter_mut().zip(from.as_chunks::<LINE_BYTES>().0) {
            for (to, from) in to.iter_mut().zip(bytemuck::cast::<_, [arch::__m128i; 4]>(*from)) {
                // SAFETY: `to` is an aligned, exclusive reference, the caller fences, and all x86-64 has SSE2.
                unsafe { arch::_mm_stream_si128(to, from) };
            }
        }
        return;
    }
    to.copy_from_slice(from);
}
