// Vectors and elementary functions that round exactly as the CPU kernel's do (see its functions.h).
#pragma once

struct alignas(16) Quad { float v[4]; };

#define EACH_OF_QUAD(value) Quad q; UNROLL for (int i = 0; i < 4; i++) q.v[i] = (value); return q
INLINE Quad load(const float* from) { return *reinterpret_cast<const Quad*>(from); }
INLINE void store(float* to, Quad a) { *reinterpret_cast<Quad*>(to) = a; }
INLINE Quad splat(float x) { EACH_OF_QUAD(x); }
INLINE Quad operator+(Quad a, Quad b) { EACH_OF_QUAD(a.v[i] + b.v[i]); }
INLINE Quad operator-(Quad a, Quad b) { EACH_OF_QUAD(a.v[i] - b.v[i]); }
INLINE Quad operator*(Quad a, Quad b) { EACH_OF_QUAD(multiply(a.v[i], b.v[i])); }
INLINE Quad fma(Quad a, Quad b, Quad c) { EACH_OF_QUAD(multiply_add(a.v[i], b.v[i], c.v[i])); }
INLINE Quad fma(float a, Quad b, Quad c) { EACH_OF_QUAD(multiply_add(a, b.v[i], c.v[i])); }

// Adds four more terms to a chain of fused multiply-adds.
INLINE float chain(Quad a, Quad b, float total) {
    UNROLL for (int i = 0; i < 4; i++) total = multiply_add(a.v[i], b.v[i], total);
    return total;
}

// Within EACH_BY_FOUR: the first of this thread's four lanes, and the Quad of another of the four threads.
INLINE int lanes() { return threadIdx.x % 4 * 4; }
INLINE Quad partner(Quad a, int flip) { EACH_OF_QUAD(__shfl_xor_sync(0xFu << (threadIdx.x & 28), a.v[i], flip)); }

// Sums 16 lanes in the CPU kernel's tree: lane i takes lane i + 8, then i + 4, i + 2 and i + 1.
INLINE float sum(Quad a) {
    a = a + partner(a, 2);
    a = a + partner(a, 1);
    return (a.v[0] + a.v[2]) + (a.v[1] + a.v[3]);
}

template <int N>
INLINE float dot(const float* a, const float* b) {
    Quad total = load(a + lanes()) * load(b + lanes());
    UNROLL for (int c = 16; c < N; c += 16) total = fma(load(a + c + lanes()), load(b + c + lanes()), total);
    return sum(total);
}

INLINE float minus_infinity() { return __uint_as_float(0xff800000u); }

INLINE float our_exp(float x) {
    x = -88.0f > x ? -88.0f : x;
    x = 88.0f < x ? 88.0f : x;
    const float round = 0x1.8p23f + 127;  // leaves round(x / ln 2) + 127 in the lowest bits
    const float biased = fmaf(x, 1.44269504f, round);
    const float n = biased - round;
    const float r = fmaf(n, 1.90465430e-9f, fmaf(n, -0.693147182f, x));
    float p = 0x1.0fa828p-7f;
    p = fmaf(p, r, 0x1.573a66p-5f);
    p = fmaf(p, r, 0x1.555a6ap-3f);
    p = fmaf(p, r, 0x1.fffdc6p-2f);
    p = fmaf(p, r, 0x1.fffff6p-1f);
    return multiply(fmaf(p, r, 1.0f), __uint_as_float(__float_as_uint(biased) << 23));
}

INLINE float sigmoid_of_negative(float x) { return 1.0f / (1.0f + our_exp(x)); }

INLINE void gelu(float x, float& value, float& slope) {
    constexpr float A = 1.59576912f, B = 0.0713548163f;
    const float gate = sigmoid_of_negative(x * fmaf(x * x, -B, -A));
    value = multiply(x, gate);
    slope = multiply_add(multiply(value, 1.0f - gate), fmaf(x * x, 3 * B, A), gate);
}

INLINE double power(double base, long long exponent) {
    double result = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        if (exponent % 2) result *= base;
    return result;
}
