// The AVX-512 back end: a Vec is one register.
#include "batch.h"
#include "layout.h"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,fma")
#endif

namespace dyck::avx512 {

constexpr int TILE_ROWS = 6, TILE_VECTORS = 4, THIN_TILE_ROWS = 8, TILE_UNROLL = 1;

struct Vec { __m512 v; };

INLINE Vec load(const float* from) { return {_mm512_loadu_ps(from)}; }
INLINE void store(float* to, Vec a) { _mm512_storeu_ps(to, a.v); }
INLINE Vec splat(float x) { return {_mm512_set1_ps(x)}; }
INLINE Vec operator+(Vec a, Vec b) { return {_mm512_add_ps(a.v, b.v)}; }
INLINE Vec operator-(Vec a, Vec b) { return {_mm512_sub_ps(a.v, b.v)}; }
INLINE Vec hardware_multiply(Vec a, Vec b) { return {_mm512_mul_ps(a.v, b.v)}; }
INLINE Vec operator/(Vec a, Vec b) { return {_mm512_div_ps(a.v, b.v)}; }
INLINE Vec hardware_fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
INLINE Vec sqrt(Vec a) { return {_mm512_sqrt_ps(a.v)}; }
INLINE Vec max(Vec a, Vec b) { return {_mm512_max_ps(a.v, b.v)}; }
INLINE Vec min(Vec a, Vec b) { return {_mm512_min_ps(a.v, b.v)}; }
INLINE Vec shift_to_exponent(Vec a) {
    return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a.v), 23))};
}

INLINE float sum(Vec a) {
    const __m256 high = _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(a.v), 1));
    const __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(a.v), high);
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

INLINE void transpose(Vec (&m)[LANES]) {
    __m512 a[LANES], b[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        a[i] = _mm512_unpacklo_ps(m[i].v, m[i + 1].v);
        a[i + 1] = _mm512_unpackhi_ps(m[i].v, m[i + 1].v);
    }
    UNROLL for (int i = 0; i < LANES; i += 4) UNROLL for (int j = 0; j < 2; j++) {
        b[i + 2 * j] = _mm512_shuffle_ps(a[i + j], a[i + j + 2], 0x44);
        b[i + 2 * j + 1] = _mm512_shuffle_ps(a[i + j], a[i + j + 2], 0xEE);
    }
    UNROLL for (int i = 0; i < LANES; i += 8) UNROLL for (int j = i; j < i + 4; j++) {
        a[j] = _mm512_shuffle_f32x4(b[j], b[j + 4], 0x88);
        a[j + 4] = _mm512_shuffle_f32x4(b[j], b[j + 4], 0xDD);
    }
    UNROLL for (int j = 0; j < 8; j++) {
        m[j].v = _mm512_shuffle_f32x4(a[j], a[j + 8], 0x88);
        m[j + 8].v = _mm512_shuffle_f32x4(a[j], a[j + 8], 0xDD);
    }
}

#include "run.h"

}  // namespace dyck::avx512

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
