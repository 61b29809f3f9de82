//! Testing 64 bytes at a time.

pub(super) const CHUNK: usize = 64;

/// A bit for each of the first 64 bytes, set if it passes `test`. Written so that the compiler vectorises `test`.
#[inline]
pub(super) fn mask(text: &[u8], test: impl Fn(u8) -> bool) -> u64 {
    let of_chunk = |chunk: &[u8; CHUNK]| {
        let mut flags = [0; CHUNK];
        for (flag, &byte) in flags.iter_mut().zip(chunk) {
            *flag = u8::from(test(byte)) * 0xff;
        }
        let quarters = flags.as_chunks().0.iter().enumerate();
        quarters.fold(0, |mask, (index, &flags)| mask | u64::from(top_bits(flags)) << (16 * index))
    };
    match text.first_chunk() {
        Some(chunk) => of_chunk(chunk),
        None => {
            let mut padded = [0; CHUNK];
            padded[..text.len()].copy_from_slice(text);
            of_chunk(&padded) & !(u64::MAX << text.len())
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "the compiler does not find this one instruction by itself")]
#[inline(always)]
fn top_bits(flags: [u8; 16]) -> u16 {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8};
    // SAFETY: every x86-64 has SSE2, and the load reads the 16 bytes of `flags` at any alignment.
    unsafe { _mm_movemask_epi8(_mm_loadu_si128(flags.as_ptr().cast())) as u16 }
}

#[cfg(not(target_arch = "x86_64"))]
use gather_top_bits as top_bits;

/// One multiplication brings eight bytes' top bits together.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn gather_top_bits(flags: [u8; 16]) -> u16 {
    let gather =
        |half: u64| ((half & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081) >> 56) as u16;
    let flags = u128::from_le_bytes(flags);
    gather(flags as u64) | gather((flags >> 64) as u64) << 8
}

#[test]
fn both_ways_of_gathering_give_every_mask() {
    for bits in 0..=u16::MAX {
        let flags = std::array::from_fn(|index| (bits >> index & 1) as u8 * 0xff);
        assert_eq!((top_bits(flags), gather_top_bits(flags)), (bits, bits));
    }
}
