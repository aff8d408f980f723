// Multiplication and fused multiply-add, flushing a tiny result as x86 does: see the CPU kernel's underflow.h.
// Plain `*` and `fmaf` remain only where a result near 2^-126 is lost in what follows.
//
// NVIDIA does not say on which side of rounding its GPUs flush. So probe.cu asks each GPU, and one that differs from
// x86 gets a slower build, which rounds twice the result, clear of the boundary, and flushes it by comparison.
#pragma once

INLINE float halve_or_flush(float twice) { return __fmul_rn(twice, fabsf(twice) < 0x1p-125f ? 0.0f : 0.5f); }

INLINE float multiply(float a, float b) {
    return FLUSHES_AS_X86 ? __fmul_rn(a, b) : halve_or_flush(__fmul_rn(a + a, b));
}

INLINE float multiply_add(float a, float b, float c) {
    return FLUSHES_AS_X86 ? __fmaf_rn(a, b, c) : halve_or_flush(__fmaf_rn(a + a, b, c + c));
}
