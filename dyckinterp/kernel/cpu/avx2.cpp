// The AVX2 + FMA back end: a Vec is two registers.
#include "batch.h"
#include "layout.h"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

namespace dyck::avx2 {

constexpr int TILE_ROWS = 6, TILE_VECTORS = 1, THIN_TILE_ROWS = 6, TILE_UNROLL = 4;

struct Vec { __m256 low, high; };

#define BOTH(op) {op(a.low, b.low), op(a.high, b.high)}
INLINE Vec load(const float* from) { return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)}; }
INLINE void store(float* to, Vec a) { _mm256_storeu_ps(to, a.low), _mm256_storeu_ps(to + 8, a.high); }
INLINE Vec splat(float x) { return {_mm256_set1_ps(x), _mm256_set1_ps(x)}; }
INLINE Vec operator+(Vec a, Vec b) { return BOTH(_mm256_add_ps); }
INLINE Vec operator-(Vec a, Vec b) { return BOTH(_mm256_sub_ps); }
INLINE Vec hardware_multiply(Vec a, Vec b) { return BOTH(_mm256_mul_ps); }
INLINE Vec operator/(Vec a, Vec b) { return BOTH(_mm256_div_ps); }
INLINE Vec max(Vec a, Vec b) { return BOTH(_mm256_max_ps); }
INLINE Vec min(Vec a, Vec b) { return BOTH(_mm256_min_ps); }
INLINE Vec sqrt(Vec a) { return {_mm256_sqrt_ps(a.low), _mm256_sqrt_ps(a.high)}; }
INLINE Vec hardware_fma(Vec a, Vec b, Vec c) {
    return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
INLINE __m256 shift(__m256 a) { return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a), 23)); }
INLINE Vec shift_to_exponent(Vec a) { return {shift(a.low), shift(a.high)}; }

INLINE float sum(Vec a) {
    const __m256 eight = _mm256_add_ps(a.low, a.high);
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

// Transposes one half of eight Vecs into one half of eight others.
INLINE void transpose8(const Vec* from, __m256 Vec::*read, Vec* to, __m256 Vec::*write) {
    __m256 a[8], b[8];
    UNROLL for (int i = 0; i < 8; i += 2) {
        a[i] = _mm256_unpacklo_ps(from[i].*read, from[i + 1].*read);
        a[i + 1] = _mm256_unpackhi_ps(from[i].*read, from[i + 1].*read);
    }
    UNROLL for (int i = 0; i < 8; i += 4) UNROLL for (int j = 0; j < 2; j++) {
        b[i + 2 * j] = _mm256_shuffle_ps(a[i + j], a[i + j + 2], 0x44);
        b[i + 2 * j + 1] = _mm256_shuffle_ps(a[i + j], a[i + j + 2], 0xEE);
    }
    UNROLL for (int j = 0; j < 4; j++) {
        to[j].*write = _mm256_permute2f128_ps(b[j], b[j + 4], 0x20);
        to[j + 4].*write = _mm256_permute2f128_ps(b[j], b[j + 4], 0x31);
    }
}

INLINE void transpose(Vec (&m)[LANES]) {
    Vec t[LANES];
    transpose8(m, &Vec::low, t, &Vec::low);
    transpose8(m + 8, &Vec::low, t, &Vec::high);
    transpose8(m, &Vec::high, t + 8, &Vec::low);
    transpose8(m + 8, &Vec::high, t + 8, &Vec::high);
    UNROLL for (int i = 0; i < LANES; i++) m[i] = {t[i].low, t[i].high};
}

#include "run.h"

}  // namespace dyck::avx2

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
