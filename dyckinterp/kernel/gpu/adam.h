// Adam or AdamW, applied to each part of a gradient as soon as it is known. No gradient is ever stored whole.
#pragma once

// The constants of the step that the block is taking. A weight's moments lie `parameters` and twice that after it.
struct Adam { float decay, shrink, step_size, second_scale; int parameters; };
__shared__ Adam adam;

INLINE Adam adam_at(long long step, double rate, double decay, double shrink, int parameters) {
    const float step_size = float(rate / (1 - power(0.9, step)));
    return {float(decay), float(shrink), step_size, float(1 / sqrt(1 - power(0.999, step))), parameters};
}

INLINE void adam_step(const Adam& a, float& w, float& m, float& v, float gradient) {
    const float g = multiply_add(a.decay, w, gradient);
    m = multiply_add(g - m, 0.1f, m);
    v = multiply_add(multiply(g, g), 0.001f, multiply(v, 0.999f));
    w = multiply_add(m / fmaf(sqrtf(v), a.second_scale, 1e-8f), -a.step_size, multiply(w, a.shrink));
}

INLINE void update(float* weight, float gradient) {
    adam_step(adam, *weight, weight[adam.parameters], weight[2 * adam.parameters], gradient);
}

INLINE void update(float* weights, Quad gradient) {
    const Adam a = adam;
    float *first = weights + a.parameters, *second = first + a.parameters;
    Quad w = load(weights), m = load(first), v = load(second);
    UNROLL for (int i = 0; i < 4; i++) adam_step(a, w.v[i], m.v[i], v.v[i], gradient.v[i]);
    store(weights, w);
    store(first, m);
    store(second, v);
}

INLINE void prefetch_range(const float* from, int count) { EACH(i, count / 32) prefetch(from + 32 * i); }

INLINE void prefetch_moments(const float* weights, int count) {
    prefetch_range(weights + adam.parameters, count);
    prefetch_range(weights + 2 * adam.parameters, count);
}
