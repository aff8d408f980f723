// The NEON back end, for 64-bit Arm: a Vec is four registers.
#include "batch.h"
#include "layout.h"

#if defined(__aarch64__)
#include <arm_neon.h>

namespace dyck::neon {

constexpr int TILE_ROWS = 6, TILE_VECTORS = 1, THIN_TILE_ROWS = 6, TILE_UNROLL = 1;

struct Vec { float32x4_t part[4]; };

#define EACH_PART(value) Vec r; UNROLL for (int i = 0; i < 4; i++) r.part[i] = (value); return r
INLINE Vec load(const float* from) { EACH_PART(vld1q_f32(from + 4 * i)); }
INLINE void store(float* to, Vec a) { UNROLL for (int i = 0; i < 4; i++) vst1q_f32(to + 4 * i, a.part[i]); }
INLINE Vec splat(float x) { EACH_PART(vdupq_n_f32(x)); }
INLINE Vec operator+(Vec a, Vec b) { EACH_PART(vaddq_f32(a.part[i], b.part[i])); }
INLINE Vec operator-(Vec a, Vec b) { EACH_PART(vsubq_f32(a.part[i], b.part[i])); }
INLINE Vec operator/(Vec a, Vec b) { EACH_PART(vdivq_f32(a.part[i], b.part[i])); }
INLINE Vec hardware_multiply(Vec a, Vec b) { EACH_PART(vmulq_f32(a.part[i], b.part[i])); }
INLINE Vec hardware_fma(Vec a, Vec b, Vec c) { EACH_PART(vfmaq_f32(c.part[i], a.part[i], b.part[i])); }
INLINE Vec sqrt(Vec a) { EACH_PART(vsqrtq_f32(a.part[i])); }
// By comparison, since NEON's own maximum treats NaN and the sign of zero otherwise than x86 does.
INLINE Vec max(Vec a, Vec b) { EACH_PART(vbslq_f32(vcgtq_f32(a.part[i], b.part[i]), a.part[i], b.part[i])); }
INLINE Vec min(Vec a, Vec b) { EACH_PART(vbslq_f32(vcltq_f32(a.part[i], b.part[i]), a.part[i], b.part[i])); }
INLINE Vec shift_to_exponent(Vec a) {
    EACH_PART(vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.part[i]), 23)));
}

INLINE float sum(Vec a) {
    const float32x4_t four = vaddq_f32(vaddq_f32(a.part[0], a.part[2]), vaddq_f32(a.part[1], a.part[3]));
    return vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
}

// Transposes one part of four Vecs into one part of four others.
INLINE void transpose4(const Vec* from, int read, Vec* to, int write) {
    const float32x4x2_t even = vzipq_f32(from[0].part[read], from[2].part[read]);
    const float32x4x2_t odd = vzipq_f32(from[1].part[read], from[3].part[read]);
    UNROLL for (int half = 0; half < 2; half++) {
        to[2 * half].part[write] = vzip1q_f32(even.val[half], odd.val[half]);
        to[2 * half + 1].part[write] = vzip2q_f32(even.val[half], odd.val[half]);
    }
}

INLINE void transpose(Vec (&m)[LANES]) {
    Vec t[LANES];
    UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < 4; j++) transpose4(m + 4 * i, j, t + 4 * j, i);
    UNROLL for (int i = 0; i < LANES; i++) m[i] = t[i];
}

#include "run.h"

}  // namespace dyck::neon
#endif
