// Attention from END alone: the last layer. As in the CPU kernel, W_K is folded into the query, which then scores
// the layer's input directly, and W_V is applied after the weighted sum. The QKV matrix stays staged throughout.
#pragma once

constexpr int QKV_STRIDE = 3 * W + 4;
static_assert((W + 1) * QKV_STRIDE <= STAGE_FLOATS);
enum Part { QUERY = 0, KEY = W, VALUE = 2 * W };  // its first column in the QKV matrix

INLINE int end_row(const Rows& in, int s) { return in.path[s][batch.length[s] - 1]; }

// out [string, head, key] gets the dot product of each key's input with directions [string, head, width].
template <int H>
PHASE void end_dots(float* out, const float* x, const float* directions, const Rows& in, float padding) {
    EACH_BY_FOUR(i, BATCH * KEYS) {
        const int s = i % BATCH, k = i / BATCH;
        float results[H];
        UNROLL for (int h = 0; h < H; h++)
            results[h] = k < batch.length[s] ? dot<W>(x + in.path[s][k] * W, directions + (s * H + h) * W) : padding;
        if (lanes() == 0) UNROLL for (int h = 0; h < H; h++) out[(s * H + h) * KEYS + k] = results[h];
    }
    __syncthreads();
}

// out [string, head, width] gets the sum of the keys' inputs under weights [string, head, key].
PHASE void end_mix(int heads, float* out, const float* x, const float* weights, const Rows& in) {
    EACH(i, BATCH * heads * (W / 4)) {
        const int row = i / (W / 4), s = row / heads, c = i % (W / 4) * 4;
        Quad total = {};
        UNROLL_BY(8) for (int k = 0; k < batch.length[s]; k++)
            total = fma(weights[row * KEYS + k], load(x + in.path[s][k] * W + c), total);
        store(out + row * W + c, total);
    }
    __syncthreads();
}

// out [string, head, width] gets each head's columns of x [string, width] times its transposed weights.
template <int H>
PHASE void fold(float* out, const float* x, Part part) {
    constexpr int SIZE = W / H;
    end_product<SIZE, 1>(
        H * W, [=](int s, int c) { return x + s * W + c / W * SIZE; },
        [=](int c) { return STAGE + c % W * QKV_STRIDE + part + c / W * SIZE; },
        [=](int s, int c, float a) { out[s * H * W + c] = a; });
}

// out [string, width] gets each head's row of x [string, head, width] times its weights, plus any bias.
PHASE void unfold(int heads, float* out, const float* x, Part part, bool with_bias) {
    const float* bias = STAGE + W * QKV_STRIDE + part;
    end_product<W, QKV_STRIDE>(
        W, [=](int s, int c) { return x + (s * heads + c * heads / W) * W; }, [=](int c) { return STAGE + part + c; },
        [=](int s, int c, float a) { out[s * W + c] = with_bias ? a + bias[c] : a; });
}

PHASE void end_softmax(float* pattern, int rows, float scale) {
    EACH_BY_FOUR(row, rows) {
        float* scores = pattern + row * KEYS + lanes();
        Quad e[3] = {load(scores), load(scores + 16), load(scores + 32)};
        float top = e[0].v[0];
        UNROLL for (int i = 1; i < 12; i++) top = fmaxf(top, e[i / 4].v[i % 4]);
        UNROLL for (int flip = 1; flip < 3; flip++) top = fmaxf(top, partner(splat(top), flip).v[0]);
        UNROLL for (int i = 0; i < 12; i++) e[i / 4].v[i % 4] = our_exp((e[i / 4].v[i % 4] - top) * scale);
        const Quad share = splat(1.0f / sum(e[0] + e[1] + e[2]));
        UNROLL for (int j = 0; j < 3; j++) store(scores + 16 * j, e[j] * share);
    }
    __syncthreads();
}

// Turns the gradient of the pattern, in d_scores, into that of the scores.
PHASE void end_softmax_backward(AtEnd& e, int rows, float scale) {
    EACH_BY_FOUR(row, rows) {
        float *d = e.d_scores + row * KEYS, *pattern = e.pattern + row * KEYS;
        const Quad mean = splat(dot<KEYS>(d, pattern));
        UNROLL for (int c = lanes(); c < KEYS; c += 16) store(d + c, (load(d + c) - mean) * load(pattern + c) * splat(scale));
    }
    __syncthreads();
}

// a.ln1.out [input rows] -> a.z [string]
template <int H>
INLINE void end_attention_forward(Heads<H>, AtEnd& e, Saved& a, const float* qkv, const Rows& in) {
    const float* x = a.ln1.out;
    stage<3 * W>(STAGE, qkv, 3 * W, W + 1);
    EACH(i, BATCH * W) e.inputs[i] = x[end_row(in, i / W) * W + i % W];
    landed();
    unfold(1, e.queries, e.inputs, QUERY, true);  // every head reads the same input here
    fold<H>(e.folded, e.queries, KEY);
    end_dots<H>(e.pattern, x, e.folded, in, minus_infinity());
    end_softmax(e.pattern, BATCH * H, Heads<H>::scale());
    end_mix(H, e.mixes, x, e.pattern, in);
    unfold(H, a.z, e.mixes, VALUE, true);
}

// dx [input rows] gets what each string sends back through its keys, its values and its query.
template <int H>
PHASE void gather_input_gradient(float* dx, const AtEnd& e, const Rows& in) {
    EACH(i, in.count * (W / 4)) {
        const int r = i / (W / 4), c = i % (W / 4) * 4, position = in.position[r];
        Quad total = {};
        EACH_USER(s, in, r) {
            Quad part = {};
            UNROLL for (int row = s * H; row < s * H + H; row++)
                part = fma(e.d_scores[row * KEYS + position], load(e.folded + row * W + c), part);
            UNROLL for (int row = s * H; row < s * H + H; row++)
                part = fma(e.pattern[row * KEYS + position], load(e.d_mixes + row * W + c), part);
            total = total + part;
        }
        if (token(in.owner(r), position) == END) EACH_USER(s, in, r) total = total + load(e.d_inputs + s * W + c);
        store(dx + r * W + c, total);
    }
    __syncthreads();
}

// w.d_z [string] -> w.d_norm [input rows]
template <int H>
INLINE void end_attention_backward(Heads<H>, Work& w, const Saved& a, float* qkv, const Rows& in) {
    AtEnd& e = w.end;
    const float* x = a.ln1.out;
    stage<3 * W>(STAGE, qkv, 3 * W, W);
    prefetch_moments(qkv, (W + 1) * 3 * W);
    landed();
    fold<H>(e.d_mixes, w.d_z, VALUE);
    end_dots<H>(e.d_scores, x, e.d_mixes, in, 0);
    end_softmax_backward(e, BATCH * H, Heads<H>::scale());
    end_mix(H, e.d_folded, x, e.d_scores, in);
    unfold(H, e.d_queries, e.d_folded, KEY, false);
    fold<1>(e.d_inputs, e.d_queries, QUERY);
    gather_input_gradient<H>(w.d_norm, e, in);
    end_learn<W>(qkv + QUERY, 3 * W, W, {e.inputs, W}, e.d_queries);
    end_learn<W>(qkv + KEY, 3 * W, W, {e.d_folded, H * W, W / H}, e.queries, false);
    end_learn<W>(qkv + VALUE, 3 * W, W, {e.mixes, H * W, W / H}, w.d_z);
}
