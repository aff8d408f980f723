// Elementary functions from Vec operations alone: the C library's differ between machines.

// Relative error about 2e-7. Exactly 0 below -87.7, so a masked score adds nothing to a sum.
INLINE Vec exp(Vec x) {
    x = min(splat(88.0f), max(splat(-88.0f), x));
    const Vec round = splat(0x1.8p23f + 127);  // leaves round(x / ln 2) + 127 in the lowest bits
    const Vec biased = fma(x, splat(1.44269504f), round);
    const Vec n = biased - round;
    const Vec r = fma(n, splat(1.90465430e-9f), fma(n, splat(-0.693147182f), x));
    Vec p = splat(0x1.0fa828p-7f);  // minimax fit on |r| <= ln 2 / 2
    p = fma(p, r, splat(0x1.573a66p-5f));
    p = fma(p, r, splat(0x1.555a6ap-3f));
    p = fma(p, r, splat(0x1.fffdc6p-2f));
    p = fma(p, r, splat(0x1.fffff6p-1f));
    return fma(p, r, splat(1.0f)) * shift_to_exponent(biased);
}

INLINE Vec sigmoid_of_negative(Vec x) { return splat(1.0f) / (splat(1.0f) + exp(x)); }

// The tanh GELU is x * sigmoid(x * (A + B x^2)), because (1 + tanh u) / 2 = sigmoid(2u).
constexpr float GELU_A = 1.59576912f, GELU_B = 0.0713548163f;

INLINE Vec gelu_gate(Vec x) { return sigmoid_of_negative(x * fma(x * x, splat(-GELU_B), splat(-GELU_A))); }

INLINE Vec gelu_slope(Vec x, Vec gate) {
    const Vec inner_slope = fma(x * x, splat(3 * GELU_B), splat(GELU_A));
    return fma(x * gate * (splat(1.0f) - gate), inner_slope, gate);
}

inline double power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        if (exponent % 2) result *= base;
    return result;
}
