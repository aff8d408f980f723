// Causal attention at every node: all layers but the last. A thread takes one head's query.
#pragma once

// The head count as a type, so that each count gets loops of a fixed length.
template <int H>
struct Heads {
    static constexpr int SIZE = W / H;
    static constexpr int PART = SIZE < 32 ? SIZE : 32;  // as much of a head as a thread keeps in registers
    static INLINE float scale() { return 1.0f / sqrtf(float(SIZE)); }
};

template <class Function>
INLINE void with_heads(int heads, Function function) {
    if (heads == 1) function(Heads<1>{});
    else if (heads == 2) function(Heads<2>{});
    else if (heads == 4) function(Heads<4>{});
    else function(Heads<8>{});
}

struct Matrix {
    const float* data;
    int stride;
    INLINE const float* operator[](int row) const { return data + row * stride; }
    INLINE Matrix from_column(int column) const { return {data + column, stride}; }
};

// Moves two matrices of width W into shared memory, if they fit there, as they do in all but the largest batches.
INLINE void stage_pair(Matrix& one, int one_rows, Matrix& two, int two_rows) {
    constexpr int STRIDE = 2 * W + 4;
    if (max(one_rows, two_rows) * STRIDE > STAGE_FLOATS) return;
    EACH(i, one_rows * (W / 4)) copy_quad(STAGE + i / 16 * STRIDE + i % 16 * 4, one[i / 16] + i % 16 * 4);
    EACH(i, two_rows * (W / 4)) copy_quad(STAGE + i / 16 * STRIDE + W + i % 16 * 4, two[i / 16] + i % 16 * 4);
    landed();
    one = {STAGE, STRIDE};
    two = {STAGE + W, STRIDE};
}

// Sets out[k] to the dot product of one head's `own` with the row of m at path[k].
template <class Head>
INLINE void head_dots(float* out, const float* own, Matrix m, const short* path, int keys) {
    UNROLL_BY(1) for (int first = 0; first < Head::SIZE; first += Head::PART) {
        Quad part[Head::PART / 4];
        UNROLL for (int d = 0; d < Head::PART / 4; d++) part[d] = load(own + first + 4 * d);
        UNROLL_BY(2) for (int k = 0; k < keys; k++) {
            float total = first ? out[k] : 0;
            UNROLL for (int d = 0; d < Head::PART / 4; d++) total = chain(load(m[path[k]] + first + 4 * d), part[d], total);
            out[k] = total;
        }
    }
}

// Sets one head's `out` to the sum of weights[k] times the row of m at path[k].
template <class Head>
INLINE void head_mix(float* out, const float* weights, Matrix m, const short* path, int keys) {
    UNROLL_BY(1) for (int first = 0; first < Head::SIZE; first += Head::PART) {
        Quad total[Head::PART / 4] = {};
        UNROLL_BY(2) for (int k = 0; k < keys; k++)
            UNROLL for (int d = 0; d < Head::PART / 4; d++)
                total[d] = fma(weights[k], load(m[path[k]] + first + 4 * d), total[d]);
        UNROLL for (int d = 0; d < Head::PART / 4; d++) store(out + first + 4 * d, total[d]);
    }
}

// a.qkv [input rows] -> a.z [nodes]
template <int H>
PHASE void attention_forward(Heads<H>, Saved& a, const Rows& in) {
    const int nodes = batch.nodes.count;
    Matrix keys{a.qkv + W, 3 * W}, values{a.qkv + 2 * W, 3 * W};
    stage_pair(keys, in.count, values, in.count);
    EACH(i, nodes * H) {
        const int h = i / nodes, node = i % nodes, seen = batch.nodes.position[node] + 1, col = h * Heads<H>::SIZE;
        const short* path = in.path[batch.nodes.owner(node)];
        float scores[CONTEXT], top = minus_infinity(), total = 0;
        head_dots<Heads<H>>(scores, a.qkv + path[seen - 1] * 3 * W + col, keys.from_column(col), path, seen);
        UNROLL_BY(4) for (int k = 0; k < seen; k++) top = scores[k] > top ? scores[k] : top;
        UNROLL_BY(4) for (int k = 0; k < seen; k++) {
            scores[k] = our_exp((scores[k] - top) * Heads<H>::scale());
            total += scores[k];
        }
        const float share = 1.0f / total;
        UNROLL_BY(4) for (int k = 0; k < seen; k++) a.pattern[h][k][node] = scores[k] = multiply(scores[k], share);
        head_mix<Heads<H>>(a.z + node * W + col, scores, values.from_column(col), path, seen);
    }
    __syncthreads();
}

// w.d_z -> w.d_scores and w.d_query, each with a row a node
template <int H>
PHASE void scores_backward(Heads<H>, Work& w, const Saved& a, const Rows& in) {
    const int nodes = batch.nodes.count;
    Matrix keys{a.qkv + W, 3 * W}, values{a.qkv + 2 * W, 3 * W};
    stage_pair(keys, in.count, values, in.count);
    EACH(i, nodes * H) {
        const int h = i / nodes, node = i % nodes, seen = batch.nodes.position[node] + 1, col = h * Heads<H>::SIZE;
        const short* path = in.path[batch.nodes.owner(node)];
        float pattern[CONTEXT], d[CONTEXT], mean = 0;
        UNROLL_BY(8) for (int k = 0; k < seen; k++) pattern[k] = a.pattern[h][k][node];
        head_dots<Heads<H>>(d, w.d_z + node * W + col, values.from_column(col), path, seen);
        UNROLL_BY(4) for (int k = 0; k < seen; k++) mean = multiply_add(pattern[k], d[k], mean);
        UNROLL_BY(4) for (int k = 0; k < seen; k++)
            w.d_scores[h][k][node] = d[k] = multiply(multiply(d[k] - mean, pattern[k]), Heads<H>::scale());
        head_mix<Heads<H>>(w.d_query + node * W + col, d, keys.from_column(col), path, seen);
    }
    __syncthreads();
}

// w.d_scores, w.d_query and w.d_z -> w.d_qkv, with a row an input row.
// The CPU kernel scatters these sums, 16 queries at a time from each string's end. Here they are gathered in that order.
PHASE void gather_qkv_gradient(int heads, Work& w, const Saved& a, const Rows& in) {
    Matrix queries{a.qkv, 3 * W}, d_z{w.d_z, W};
    stage_pair(queries, in.count, d_z, batch.nodes.count);
    EACH(i, in.count * (W / 4)) {
        const int r = i / (W / 4), c = i % (W / 4) * 4, h = c * heads / W, position = in.position[r];
        const float *d_scores = w.d_scores[h][position], *pattern = a.pattern[h][position];
        Quad d_query = {}, d_key = {}, d_value = {};
        EACH_USER(s, in, r) {
            const int length = batch.length[s], earliest = max(batch.shared[s], position);
            const int base = batch.nodes.path[s][length - 1] - (length - 1);  // a string's own nodes are consecutive
            if (position == earliest) d_query = d_query + load(w.d_query + (base + position) * W + c);
            for (int end = length; end > earliest; end -= 16) {
                Quad key = {}, value = {};
                UNROLL_BY(8) for (int q = max(earliest, end - 16); q < end; q++) {
                    key = fma(d_scores[base + q], load(queries[in.path[s][q]] + c), key);
                    value = fma(pattern[base + q], load(d_z[base + q] + c), value);
                }
                d_key = d_key + key;
                d_value = d_value + value;
            }
        }
        store(w.d_qkv + r * 3 * W + c, d_query);
        store(w.d_qkv + r * 3 * W + W + c, d_key);
        store(w.d_qkv + r * 3 * W + 2 * W + c, d_value);
    }
    __syncthreads();
}
