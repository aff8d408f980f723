// Causal attention at every node: all layers but the last, and that too where every position is read.
//
// Sixteen queries of one string lie across the lanes, so the softmax needs no sum across lanes,
// and keys and values are read in place along the string's path.

struct Attention {
    // Up to LANES consecutive positions of one string. They attend to positions 0 to `end` - 1.
    struct Queries {
        int string, first, end;
        Matrix patterns;  // [head, key, LANES]

        int count() const { return end - first; }
        Matrix pattern(int head) const { return {patterns[head * end], LANES}; }
    };

    Affine at;
    int heads, size, inner;
    float scale;
    Matrix qkv, d_qkv;       // [input rows, 3 inner]
    Matrix patterns;
    Matrix in_lanes, out_lanes, d_scores;  // [inner, LANES] twice, [key, LANES]

    // Over all the groups of queries in the longest string.
    static int most_keys(int context) { return context > 0 ? context + most_keys(context - LANES) : 0; }

    Attention(const Shape& shape, Affine where, int strings, int rows, Arena& arena)
        : at(where), heads(shape.heads), size(shape.padded_head()), inner(shape.inner()),
          scale(1.0f / std::sqrt(float(shape.head_size()))),
          qkv(arena.matrix(rows, 3 * inner)), d_qkv(arena.matrix(rows, 3 * inner)),
          patterns(arena.matrix(int64_t(strings) * heads * most_keys(shape.context), LANES)),
          in_lanes(arena.matrix(inner, LANES)), out_lanes(arena.matrix(inner, LANES)),
          d_scores(arena.matrix(shape.context, LANES)) {}

    // Groups are cut from a string's end, so the one that is not full has the fewest keys.
    template <class Visit>
    void for_queries(const Batch& batch, Visit visit) const {
        Matrix free = patterns;
        for (int s = 0; s < batch.size; s++)
            for (int end = batch.strings[s].length; end > batch.shared[s]; end -= LANES) {
                visit(Queries{s, std::max(batch.shared[s], end - LANES), end, free});
                free.data = free[heads * end];
            }
    }

    void causal_softmax(Matrix scores, const Queries& q) const {
        constexpr float X = -INFINITY;
        static const float MASK[2 * LANES] = {X, X, X, X, X, X, X, X, X, X, X, X, X, X, X, X};
        const int keys = q.end;
        const Vec by = splat(scale);
        for (int key = q.first + 1; key < keys; key++) add(scores[key], load(MASK + LANES - (key - q.first)));
        Vec top = load(scores[0]), total = splat(0);
        for (int key = 1; key < keys; key++) top = max(load(scores[key]), top);
        for (int key = 0; key < keys; key++) {
            const Vec e = exp((load(scores[key]) - top) * by);
            store(scores[key], e);
            total = total + e;
        }
        const Vec share = splat(1.0f) / total;
        for (int key = 0; key < keys; key++) store(scores[key], load(scores[key]) * share);
    }

    // x [input rows, width] -> z [nodes, inner]
    void forward(const Parameters& p, const Batch& batch, const Rows& in, Matrix x, Matrix z) const {
        p.apply(x, in.count, at, StoreIn{qkv});
        for_queries(batch, [&](const Queries& q) {
            const int* path = in.path[q.string];
            rows_to_lanes(q.count(), inner, Along{qkv, path + q.first}, StoreIn{in_lanes});
            for (int h = 0; h < heads; h++) {
                const Matrix keys = qkv.from_column(inner + h * size), values = keys.from_column(inner);
                const Matrix pattern = q.pattern(h);
                product(q.end, LANES, size, Along{keys, path}, RowsOf{{in_lanes[h * size], LANES}}, StoreIn{pattern});
                causal_softmax(pattern, q);
                product(size, LANES, q.end, TransposedAlong{values, path}, RowsOf{pattern},
                        StoreIn{{out_lanes[h * size], LANES}});
            }
            lanes_to_rows(q.count(), inner, out_lanes, StoreIn{{z[batch.nodes.path[q.string][q.first]], z.stride}});
        });
    }

    // Turns the gradient of the pattern, in d_scores, into that of the scores.
    void softmax_backward(Matrix pattern, int keys) const {
        const Matrix d = d_scores;
        const Vec by = splat(scale);
        Vec mean = splat(0);
        for (int key = 0; key < keys; key++) mean = fma(load(pattern[key]), load(d[key]), mean);
        for (int key = 0; key < keys; key++) store(d[key], (load(d[key]) - mean) * load(pattern[key]) * by);
    }

    // dz [nodes, inner] -> dx [input rows, width]
    void backward(const Parameters& p, const Batch& batch, const Rows& in, Matrix x, Matrix dz, Matrix dx) const {
        clear(d_qkv, in.count, 3 * inner);
        for_queries(batch, [&](const Queries& q) {
            const int* path = in.path[q.string];
            const Matrix own_dz{dz[batch.nodes.path[q.string][q.first]], dz.stride};
            rows_to_lanes(q.count(), inner, RowsOf{own_dz}, StoreIn{in_lanes});
            for (int h = 0; h < heads; h++) {
                const int query = h * size, key = inner + query, value = inner + key;
                product(q.end, LANES, size, Along{qkv.from_column(value), path}, RowsOf{{in_lanes[query], LANES}},
                        StoreIn{d_scores});
                softmax_backward(q.pattern(h), q.end);
                product(size, LANES, q.end, TransposedAlong{qkv.from_column(key), path}, RowsOf{d_scores},
                        StoreIn{{out_lanes[query], LANES}});
                product(q.end, size, q.count(), Plain{d_scores}, Along{qkv.from_column(query), path + q.first},
                        Along{d_qkv.from_column(key), path});
                product(q.end, size, q.count(), Plain{q.pattern(h)}, RowsOf{own_dz.from_column(query)},
                        Along{d_qkv.from_column(value), path});
            }
            lanes_to_rows(q.count(), inner, out_lanes, Along{d_qkv, path + q.first});
        });
        p.times_transposed(d_qkv, in.count, at.matrix, StoreIn{dx});
        p.learn_matrix(at.matrix, x, d_qkv, in.count);
        // The key bias shifts all of a query's scores alike: its true gradient is zero.
        clear(d_qkv.from_column(inner), in.count, inner);
        p.learn_bias(at.bias, d_qkv, in.count);
    }
};
