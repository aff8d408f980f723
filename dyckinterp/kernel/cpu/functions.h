// Elementary functions from Vec operations alone: the C library's differ between machines.

// e^x is (1 + p r) scale, where r is what is left of x when whole multiples of ln 2 go into the scale.
// No multiply-add here can round to the edge of underflow, so the hardware's own will do.
struct Exponential { Vec p, r, scale; };

INLINE Exponential exponential(Vec x) {
    x = min(splat(88.0f), max(splat(-88.0f), x));
    const Vec round = splat(0x1.8p23f + 127);  // leaves round(x / ln 2) + 127 in the lowest bits
    const Vec biased = hardware_fma(x, splat(1.44269504f), round);
    const Vec n = biased - round;
    const Vec r = hardware_fma(n, splat(1.90465430e-9f), hardware_fma(n, splat(-0.693147182f), x));
    Vec p = splat(0x1.0fa828p-7f);  // minimax fit on |r| <= ln 2 / 2
    p = hardware_fma(p, r, splat(0x1.573a66p-5f));
    p = hardware_fma(p, r, splat(0x1.555a6ap-3f));
    p = hardware_fma(p, r, splat(0x1.fffdc6p-2f));
    p = hardware_fma(p, r, splat(0x1.fffff6p-1f));
    return {p, r, shift_to_exponent(biased)};
}

// Relative error about 2e-7. Exactly 0 below -87.7, so a masked score adds nothing to a sum.
INLINE Vec exp(Vec x) {
    const Exponential e = exponential(x);
    return hardware_fma(e.p, e.r, splat(1.0f)) * e.scale;
}

// From e^2x - 1, formed without cancellation: weight decay can leave an LSTM's states tiny.
INLINE Vec tanh(Vec x) {
    const Exponential e = exponential(x + x);
    const Vec less_one = hardware_fma(e.p * e.r, e.scale, e.scale - splat(1.0f));
    return less_one / (less_one + splat(2.0f));
}

INLINE Vec sigmoid_of_negative(Vec x) { return splat(1.0f) / (splat(1.0f) + exp(x)); }

// The tanh GELU is x * sigmoid(x * (A + B x^2)), because (1 + tanh u) / 2 = sigmoid(2u).
constexpr float GELU_A = 1.59576912f, GELU_B = 0.0713548163f;

INLINE Vec gelu_gate(Vec x) { return sigmoid_of_negative(x * fma(x * x, splat(-GELU_B), splat(-GELU_A))); }

INLINE Vec gelu_slope(Vec x, Vec gate) {
    const Vec inner_slope = fma(x * x, splat(3 * GELU_B), splat(GELU_A));
    return fma(x * gate * (splat(1.0f) - gate), inner_slope, gate);
}

// Of the right logit minus the wrong one. It is only reported, so the C library cannot reach the weights.
inline double cross_entropy(double margin) { return std::max(-margin, 0.0) + std::log1p(std::exp(-std::fabs(margin))); }

inline double power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        if (exponent % 2) result *= base;
    return result;
}
