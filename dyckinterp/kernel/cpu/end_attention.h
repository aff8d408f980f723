// Attention from END alone: the last layer, where no other position reaches the answer.
//
// With one query a string, no key or value is ever formed. W_K is folded into the query, which
// then scores the layer's input directly, and W_V is applied after the weighted sum.

struct EndAttention {
    Affine query, key, value;
    int heads, size, inner, width;
    int all_keys;  // the context, in whole vectors
    float scale;
    Matrix ends;                // [string, width]: the input at END
    Matrix queries, d_queries;  // [string, inner]
    // [string, (folded query | gradient of the mix) head, width], adjacent so that one product with
    // `weights` gives the input's gradient.
    Matrix directions;
    Matrix weights;             // [string, (gradient of the scores | pattern) head, all_keys]
    Matrix mixes, d_folded;     // [string, head, width]

    EndAttention(const Shape& shape, Affine at, int strings, Arena& arena)
        : query(columns(at, 0, shape.inner())), key(columns(at, shape.inner(), shape.inner())),
          value(columns(at, 2 * shape.inner(), shape.inner())),
          heads(shape.heads), size(shape.padded_head()), inner(shape.inner()), width(shape.width),
          all_keys(whole_vectors(shape.context)),
          scale(1.0f / std::sqrt(float(shape.head_size()))), ends(arena.matrix(strings, width)),
          queries(arena.matrix(strings, inner)), d_queries(arena.matrix(strings, inner)),
          directions(arena.matrix(strings * 2 * heads, width)), weights(arena.matrix(strings * 2 * heads, all_keys)),
          mixes(arena.matrix(strings * heads, width)), d_folded(arena.matrix(strings * heads, width)) {}

    // Views of a matrix with `per` rows a string: one string's rows, or one row of every string.
    static Matrix of_string(Matrix m, int per, int s) { return {m[s * per], m.stride}; }
    static Matrix of_head(Matrix m, int per, int h) { return {m[h], m.stride * per}; }

    void dots(const float* direction, Along x, int keys, float* out, float padding) const {
        for (int v = 0; v < all_keys; v += LANES) store(out + v, splat(padding));
        const int n = width;
        for (int k = 0; k < keys; k++) out[k] = dot(x(k), direction, n);
    }

    void softmax(float* scores, int keys) const {
        float top = scores[0];
        for (int k = 1; k < keys; k++) top = scores[k] > top ? scores[k] : top;
        Vec total = splat(0);
        for (int v = 0; v < keys; v += LANES) {
            store(scores + v, exp((load(scores + v) - splat(top)) * splat(scale)));
            total = total + load(scores + v);
        }
        const Vec share = splat(1.0f / sum(total));
        for (int v = 0; v < all_keys; v += LANES) store(scores + v, v < keys ? load(scores + v) * share : splat(0));
    }

    // x [input rows, width] -> z [string, inner]
    void forward(const Parameters& p, const Batch& batch, const Rows& in, Matrix x, Matrix z) const {
        for (int s = 0; s < batch.size; s++)
            std::copy_n(x[in.path[s][batch.strings[s].length - 1]], width, ends[s]);
        p.apply(ends, batch.size, query, StoreIn{queries});
        for (int h = 0; h < heads; h++)
            p.times_transposed(queries.from_column(h * size), batch.size, key.matrix.columns(h * size, size),
                               StoreIn{of_head(directions, 2 * heads, h)});
        for (int s = 0; s < batch.size; s++) {
            const int keys = batch.strings[s].length;
            const Along inputs{x, in.path[s]};
            const Matrix pattern{weights[(2 * s + 1) * heads], weights.stride};
            for (int h = 0; h < heads; h++) dots(directions[2 * s * heads + h], inputs, keys, pattern[h], -INFINITY);
            for (int h = 0; h < heads; h++) softmax(pattern[h], keys);
            product(heads, width, keys, Plain{pattern}, inputs, StoreIn{of_string(mixes, heads, s)});
        }
        for (int h = 0; h < heads; h++)
            p.apply(of_head(mixes, heads, h), batch.size, columns(value, h * size, size),
                    StoreIn{z.from_column(h * size)});
    }

    // dz [string, inner] -> dx [input rows, width]
    void backward(const Parameters& p, const Batch& batch, const Rows& in, Matrix x, Matrix dz, Matrix dx) const {
        const int strings = batch.size;
        for (int h = 0; h < heads; h++) {
            const Block w = value.matrix.columns(h * size, size);
            p.times_transposed(dz.from_column(h * size), strings, w, StoreIn{of_head(directions, 2 * heads, heads + h)});
            p.learn_matrix(w, of_head(mixes, heads, h), dz.from_column(h * size), strings);
        }
        p.learn_bias(value.bias, dz, strings);

        clear(dx, in.count, width);
        int end_rows[Rows::MOST_STRINGS];
        for (int s = 0; s < strings; s++) {
            const int keys = batch.strings[s].length;
            const Along inputs{x, in.path[s]};
            const Matrix w = of_string(weights, 2 * heads, s), towards = of_string(directions, 2 * heads, s);
            for (int h = 0; h < heads; h++) dots(towards[heads + h], inputs, keys, w[h], 0);
            for (int h = 0; h < heads; h++) {
                const Vec mean = splat(dot(w[h], w[heads + h], all_keys));
                for (int v = 0; v < keys; v += LANES)
                    store(w[h] + v, (load(w[h] + v) - mean) * load(w[heads + h] + v) * splat(scale));
            }
            product(heads, width, keys, Plain{w}, inputs, StoreIn{of_string(d_folded, heads, s)});
            product(keys, width, 2 * heads, Transposed{w}, RowsOf{towards}, Along{dx, in.path[s]});
            end_rows[s] = in.path[s][keys - 1];
        }

        for (int h = 0; h < heads; h++) {
            const Block w = key.matrix.columns(h * size, size);
            p.times(of_head(d_folded, heads, h), strings, w, StoreIn{d_queries.from_column(h * size)});
            p.learn_matrix(w, of_head(d_folded, heads, h), queries.from_column(h * size), strings);
        }
        p.times_transposed(d_queries, strings, query.matrix, Along{dx, end_rows});
        p.learn(query, ends, d_queries, strings);
        clear(d_queries, 1, inner);  // the key bias has no gradient, but it does decay
        p.learn(key.bias, d_queries);
    }
};
