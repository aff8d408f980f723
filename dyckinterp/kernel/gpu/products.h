// Products of weights with hundreds of rows: all layers but the last.
//
// Each element is one chain of fused multiply-adds in index order, whatever the tiling. That is what keeps the CPU
// kernel's bits, and it rules out tensor cores, split sums and atomics.
#pragma once

// Staged rows are four floats longer than their content, so that a column does not fall in one memory bank.
constexpr int PADDED = W + 4;

template <int COLS>
INLINE void stage(float* to, const float* from, int stride, int rows, int cols = COLS) {
    EACH(i, rows * (COLS / 4)) {
        const int r = i / (COLS / 4), c = i % (COLS / 4) * 4;
        if (c < cols) copy_quad(to + r * (COLS + 4) + c, from + r * stride + c);
    }
}

// Stages the transpose of a square of W by W.
INLINE void stage_transposed(float* to, const float* from, int stride) {
    UNROLL for (int i = threadIdx.x; i < W * W / 4; i += THREADS) {
        const int r = i % 16 + i / 32 % 4 * 16, c = (i / 16 % 2 + i / 128 * 2) * 4;
        const Quad q = load(from + r * stride + c);
        UNROLL for (int e = 0; e < 4; e++) to[(c + e) * PADDED + r] = q.v[e];
    }
}

// Multiplies x [rows, K] by w [K, N], or by the transpose of w [N, K], and hands the result to `out`, one of the
// structs below. A warp takes 16 rows by 64 columns, and a thread every second of those rows by 4 columns.
template <int N, int K, bool TRANSPOSED, class Out>
PHASE void times(const float* x, int rows, const float* w, Out out) {
    constexpr int TALL = 16 * WARPS;
    static_assert((TALL + W) * PADDED <= STAGE_FLOATS);
    float *const left = STAGE, *const right = left + TALL * PADDED;
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 2, col = threadIdx.x % 32 / 2 * 4;
    prefetch_range(w, N * K);
    for (int m0 = 0; m0 < rows; m0 += TALL)
        UNROLL_BY(1) for (int n0 = 0; n0 < N; n0 += W) {
            Quad total[8] = {};
            UNROLL_BY(1) for (int k0 = 0; k0 < K; k0 += W) {
                if (K > W || n0 == 0) stage<W>(left, x + m0 * K + k0, K, min(TALL, rows - m0));
                if (TRANSPOSED) stage_transposed(right, w + n0 * K + k0, K);
                else stage<W>(right, w + k0 * N + n0, N, W);
                landed();
                if (m0 + row < rows)
                    UNROLL_BY(2) for (int k = 0; k < W; k += 4) {
                        Quad b[4];
                        UNROLL for (int e = 0; e < 4; e++) b[e] = load(right + (k + e) * PADDED + col);
                        UNROLL for (int j = 0; j < 8; j++) {
                            const Quad a = load(left + (row + 2 * j) * PADDED + k);
                            UNROLL for (int e = 0; e < 4; e++) total[j] = fma(a.v[e], b[e], total[j]);
                        }
                    }
                __syncthreads();
            }
            // What the results are combined with is read first, so that those loads overlap.
            Quad other[8];
            UNROLL for (int j = 0; j < 8; j++) other[j] = out.read(min(m0 + row + 2 * j, rows - 1), n0 + col);
            const Quad bias = out.bias ? load(out.bias + n0 + col) : splat(0);
            UNROLL for (int j = 0; j < 8; j++)
                if (m0 + row + 2 * j < rows) out.write(m0 + row + 2 * j, n0 + col, total[j] + bias, other[j]);
        }
    __syncthreads();
}

template <int N>
struct StoreIn {
    const float* bias;
    float* to;
    INLINE Quad read(int, int) const { return {}; }
    INLINE void write(int r, int c, Quad a, Quad) const { store(to + r * N + c, a); }
};

// `to` has a row a node. `from` is the residual stream before, whose rows are `in`.
struct AddResidual {
    const float* bias;
    float* to;
    const float* from;
    const Rows* in;
    INLINE Quad read(int r, int c) const {
        return load(from + in->path[batch.nodes.owner(r)][batch.nodes.position[r]] * W + c);
    }
    INLINE void write(int r, int c, Quad a, Quad before) const { store(to + r * W + c, a + before); }
};

struct StoreGelu {
    const float* bias;
    float *values, *slopes;  // scoring needs no slopes
    INLINE Quad read(int, int) const { return {}; }
    INLINE void write(int r, int c, Quad a, Quad) const {
        Quad value, slope;
        UNROLL for (int i = 0; i < 4; i++) gelu(a.v[i], value.v[i], slope.v[i]);
        store(values + r * WIDE + c, value);
        if (slopes) store(slopes + r * WIDE + c, slope);
    }
};

// Turns the GELU's slopes into the gradient of its input.
struct TimesSlope {
    const float* bias;
    float* slopes;
    INLINE Quad read(int r, int c) const { return load(slopes + r * WIDE + c); }
    INLINE void write(int r, int c, Quad a, Quad slope) const { store(slopes + r * WIDE + c, a * slope); }
};

// For y = x w + b: updates w [M, N] and b from x [rows, M] and dy [rows, N].
// The block takes a tile of w at a time, a warp 16 rows by 64 columns of it, and a thread 8 by 4.
template <int M, int N>
PHASE void learn(float* w, const float* x, const float* dy, int rows) {
    constexpr int DEPTH = 64;  // rows of x and dy that are staged at once
    constexpr int TALL = M < 16 * WARPS ? M : 16 * WARPS;
    constexpr int WIDEST = 64 * WARPS / (TALL / 16), BROAD = N < WIDEST ? N : WIDEST;
    static_assert(DEPTH * (TALL + BROAD + 8) <= STAGE_FLOATS && TALL * BROAD <= STAGE_FLOATS);
    float *const left = STAGE, *const right = left + DEPTH * (TALL + 4);
    const int warp = threadIdx.x / 32;
    const int row = warp % (TALL / 16) * 16 + threadIdx.x % 2 * 8;
    const int col = warp / (TALL / 16) * 64 + threadIdx.x % 32 / 2 * 4;
    const int bias_col = THREADS - 1 - threadIdx.x;  // from the far end, where a small tile leaves warps idle
    UNROLL_BY(1) for (int m0 = 0; m0 < M; m0 += TALL)
        UNROLL_BY(1) for (int n0 = 0; n0 < N; n0 += BROAD) {
            const int cols = min(BROAD, N - n0);
            const bool has_bias = m0 == 0 && bias_col < cols;
            Quad total[8] = {};
            float bias = 0;
            for (int k0 = 0; k0 < rows; k0 += DEPTH) {
                const int depth = min(DEPTH, rows - k0);
                stage<TALL>(left, x + k0 * M + m0, M, depth);
                stage<BROAD>(right, dy + k0 * N + n0, N, depth, cols);
                landed();
                if (k0 + DEPTH >= rows && m0 + n0 == 0) {
                    prefetch_range(w, (M + 1) * N);
                    prefetch_moments(w, (M + 1) * N);
                }
                if (col < cols)
                    UNROLL_BY(8) for (int k = 0; k < depth; k++) {
                        const Quad b = load(right + k * (BROAD + 4) + col);
                        const Quad a[2] = {load(left + k * (TALL + 4) + row), load(left + k * (TALL + 4) + row + 4)};
                        UNROLL for (int j = 0; j < 8; j++) total[j] = fma(a[j / 4].v[j % 4], b, total[j]);
                    }
                if (has_bias) UNROLL_BY(8) for (int k = 0; k < depth; k++) bias += right[k * (BROAD + 4) + bias_col];
                __syncthreads();
            }
            // The tile goes through shared memory, so that every thread takes an equal part of Adam.
            if (col < cols) UNROLL for (int j = 0; j < 8; j++) store(STAGE + (row + j) * BROAD + col, total[j]);
            __syncthreads();
            EACH(i, TALL * BROAD / 4) {
                const int r = 4 * i / BROAD, c = 4 * i % BROAD;
                if (c < cols) update(w + (m0 + r) * N + n0 + c, load(STAGE + 4 * i));
            }
            // The key bias shifts all of a query's scores alike: its true gradient is zero.
            const bool is_key_bias = N == 3 * W && (n0 + bias_col) / W == 1;
            if (has_bias) update(w + M * N + n0 + bias_col, is_key_bias ? 0.0f : bias);
            __syncthreads();
        }
}
