// Products of weights with one row a string: the last layer, which runs at END alone.
#pragma once

// Calls out(s, col, total) with the chain over k of x(s, col)[k] * w(col)[k * STEP]. A thread takes two strings.
template <int K, int STEP, class X, class Weights, class Out>
INLINE void end_product(int cols, X x, Weights w, Out out) {
    EACH(i, cols * ((BATCH + 1) / 2)) {
        const int s = i / cols * 2, next = min(s + 1, BATCH - 1), col = i % cols;
        const float *one = x(s, col), *two = x(next, col), *by = w(col);
        float first = 0, second = 0;
        UNROLL_BY(4) for (int k = 0; k < K; k += 4) {
            Quad b;
            if (STEP == 1) b = load(by + k);
            else UNROLL for (int e = 0; e < 4; e++) b.v[e] = by[(k + e) * STEP];
            first = chain(load(one + k), b, first);
            second = chain(load(two + k), b, second);
        }
        out(s, col, first);
        if (BATCH % 2 == 0 || next != s) out(next, col, second);
    }
    __syncthreads();
}

// Multiplies x [string, K] by w [K, N], or by the transpose of w [N, K].
// A GPU whose shared memory cannot hold w reads it where it lies.
template <int N, int K, bool TRANSPOSED, class Out>
PHASE void end_times(const float* x, const float* w, Out out) {
    constexpr int COLS = TRANSPOSED ? K : N, TALL = N * K / COLS, X_FLOATS = BATCH * (K + 4);
    constexpr bool FITS = X_FLOATS + TALL * (COLS + 4) <= STAGE_FLOATS;
    constexpr int STRIDE = FITS ? COLS + 4 : COLS;
    stage<K>(STAGE, x, K, BATCH);
    if (FITS) stage<COLS>(STAGE + X_FLOATS, w, COLS, TALL);
    landed();
    const float* matrix = FITS ? STAGE + X_FLOATS : w;
    end_product<K, TRANSPOSED ? 1 : STRIDE>(
        N, [](int s, int) { return STAGE + s * (K + 4); },
        [=](int col) { return matrix + col * (TRANSPOSED ? STRIDE : 1); }, out);
}

// The input of a matrix that is being learned. Each group of `head_size` columns may have an input of its own.
struct EndInput {
    const float* data;
    int stride;  // between strings
    int head_size = WIDE;
    INLINE float operator()(int s, int row, int col) const { return data[s * stride + col / head_size * W + row]; }
};

// Updates w [rows, N], and the bias in the row after it, from x and dy [string, N].
template <int N>
PHASE void end_learn(float* w, int stride, int rows, EndInput x, const float* dy, bool bias_has_gradient = true) {
    const int col = threadIdx.x % (N / 4) * 4;
    Quad b[BATCH];
    UNROLL for (int s = 0; s < BATCH; s++) b[s] = load(dy + s * N + col);
    for (int r = threadIdx.x / (N / 4); r <= rows; r += THREADS / (N / 4)) {
        Quad total = {};
        UNROLL for (int s = 0; s < BATCH; s++) total = fma(r < rows ? x(s, r, col) : float(bias_has_gradient), b[s], total);
        update(w + r * stride + col, total);
    }
    __syncthreads();
}
