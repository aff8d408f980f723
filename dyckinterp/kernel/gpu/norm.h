// LayerNorm. `gain` points at the gain, which the bias follows.
#pragma once

constexpr int VECTORS = W / 16;  // in a row

PHASE void norm_forward(Norm& n, const float* gain, const float* x, int rows) {
    EACH_BY_FOUR(r, rows) {
        Quad row[VECTORS], squares = {};
        UNROLL for (int j = 0; j < VECTORS; j++) row[j] = load(x + r * W + 16 * j + lanes());
        const Quad mean = splat(multiply(sum(row[0] + row[1] + row[2] + row[3]), 1.0f / W));
        UNROLL for (int j = 0; j < VECTORS; j++) {
            row[j] = row[j] - mean;
            squares = fma(row[j], row[j], squares);
        }
        const float scale = 1.0f / sqrtf(sum(squares) * (1.0f / W) + 1e-5f);
        Quad out[VECTORS];
        UNROLL for (int j = 0; j < VECTORS; j++) {
            row[j] = row[j] * splat(scale);
            out[j] = fma(row[j], load(gain + 16 * j + lanes()), load(gain + W + 16 * j + lanes()));
        }
        UNROLL for (int j = 0; j < VECTORS; j++) {
            store(n.unit + r * W + 16 * j + lanes(), row[j]);
            store(n.out + r * W + 16 * j + lanes(), out[j]);
        }
        if (lanes() == 0) n.scale[r] = scale;
    }
    __syncthreads();
}

// Sets dx to the input's gradient plus bypass(row, col), the gradient that the residual stream carries around.
template <class Bypass>
PHASE void norm_backward(const Norm& n, float* gain, const float* dy, float* dx, int rows, Bypass bypass) {
    constexpr int BAND = THREADS / 4;  // rows that are staged at once
    static_assert(2 * BAND * PADDED <= STAGE_FLOATS);
    float *const d_out = STAGE, *const units = d_out + BAND * PADDED;
    const int own = THREADS - 1 - threadIdx.x;  // the element of the gain, or then of the bias, that this thread sums
    float d_own = 0;
    for (int first = 0; first < rows; first += BAND) {
        const int count = min(BAND, rows - first);
        stage<W>(d_out, dy + first * W, W, count);
        stage<W>(units, n.unit + first * W, W, count);
        landed();
        EACH_BY_FOUR(k, count) {
            const int r = first + k;
            Quad d[VECTORS], u[VECTORS], by[VECTORS], around[VECTORS], total = {}, along = {};
            UNROLL for (int j = 0; j < VECTORS; j++) {
                const int c = 16 * j + lanes();
                d[j] = load(d_out + k * PADDED + c);
                u[j] = load(units + k * PADDED + c);
                by[j] = load(gain + c);
                around[j] = bypass(r, c);
                total = total + d[j] * by[j];
                along = fma(d[j] * by[j], u[j], along);
            }
            const float scale = n.scale[r];
            const Quad shift = splat(multiply(sum(total), -1.0f / W)), tilt = splat(multiply(sum(along), -1.0f / W));
            UNROLL for (int j = 0; j < VECTORS; j++)
                store(dx + r * W + 16 * j + lanes(), fma(scale, fma(u[j], tilt, fma(d[j], by[j], shift)), around[j]));
        }
        if (own < 2 * W)
            UNROLL_BY(8) for (int k = 0; k < count; k++)
                d_own = multiply_add(d_out[k * PADDED + own % W], own < W ? units[k * PADDED + own] : 1.0f, d_own);
        __syncthreads();
    }
    if (own < 2 * W) update(gain + own, d_own);
    __syncthreads();
}

// The three kinds of bypass.
struct NoBypass {
    INLINE Quad operator()(int, int) const { return {}; }
};

struct SameRow {
    const float* above;
    INLINE Quad operator()(int r, int c) const { return load(above + r * W + c); }
};

// The sum over the layer's output rows that continue an input row. They are nodes or, in the last layer, strings.
struct ContinuingRows {
    const float* above;
    const Rows* in;
    bool last_layer;
    INLINE Quad operator()(int r, int c) const {
        const int position = in->position[r];
        Quad total = {};
        EACH_USER(s, *in, r) {
            if (last_layer && position == batch.length[s] - 1) total = total + load(above + s * W + c);
            if (!last_layer && position >= batch.shared[s])
                total = total + load(above + batch.nodes.path[s][position] * W + c);
        }
        return total;
    }
};
