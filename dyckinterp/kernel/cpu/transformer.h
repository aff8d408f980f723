// The transformer: its blocks, and the model that chains them.

// Gradients on their way down, shared by all layers. Each is [rows, width or inner].
struct Gradients { Matrix stream, below, z, spare; };

// One residual block. Its input rows are cells or nodes; its output rows are nodes or strings.
template <class Heads>
struct Layer {
    Affine projection;
    LayerNorm norm;
    Heads attention;
    std::optional<Mlp> mlp;
    Matrix z, out;
    std::vector<int> source;  // the input row that each output row continues
    int rows = 0;

    Layer(const LayerLayout& at, Heads heads, int most_in, int most_out, Arena& arena)
        : projection(at.out), norm(at.ln1, most_in, arena), attention(heads),
          z(arena.matrix(most_out, at.out.matrix.rows)), out(arena.matrix(most_out, at.out.matrix.cols)),
          source(most_out) {
        if (at.mlp) mlp.emplace(*at.mlp, most_out, arena);
    }

    Matrix forward(const Parameters& p, const Batch& batch, const Rows& in, Matrix x, bool training) {
        rows = 0;
        for (int s = 0; s < batch.size; s++) {
            const int length = batch.strings[s].length;
            const int first = std::is_same_v<Heads, EndAttention> ? length - 1 : batch.shared[s];
            for (int position = first; position < length; position++) source[rows++] = in.path[s][position];
        }
        norm.forward(p, x, in.count);
        attention.forward(p, batch, in, norm.out, z);
        const Along before{x, source.data()};
        p.apply(z, rows, projection, [before, to = out](int r, int c, Vec a) { store(to[r] + c, a + load(before(r) + c)); });
        if (mlp) mlp->forward(p, out, rows, training);
        return out;
    }

    // Turns d.stream from the gradient of the output rows into that of the input rows.
    void backward(const Parameters& p, const Batch& batch, const Rows& in, Gradients& d) const {
        const int width = norm.width;
        if (mlp) mlp->backward(p, d.stream, d.spare, rows);
        p.times_transposed(d.stream, rows, projection.matrix, StoreIn{d.z});
        p.learn(projection, z, d.stream, rows);
        attention.backward(p, batch, in, norm.out, d.z, d.spare);
        const Matrix above = d.stream, below = d.below;
        clear(below, in.count, width);
        for (int r = 0; r < rows; r++)
            for (int c = 0; c < width; c += LANES) add(below[source[r]] + c, load(above[r] + c));
        norm.backward(p, d.spare, below, in.count);
        std::swap(d.stream, d.below);
    }
};

struct Transformer {
    Arena arena;
    Layout layout;
    int width, vocabulary, most_rows, most_read;
    Parameters p;
    Batch batch;
    std::vector<Layer<Attention>> full;         // the layers that run at every node
    std::optional<Layer<EndAttention>> at_end;  // the last layer, where only END is read
    LayerNorm norm;
    Readout readout;
    Matrix embedded, table;  // [cell, width], [token or position, width]
    Gradients d;

    Transformer(const Job& job, int strings)
        : layout(job.shape), width(job.shape.width), vocabulary(job.shape.vocabulary),
          most_rows(strings * job.shape.context), most_read(job.reads_every_position() ? most_rows : strings),
          batch(job), norm(layout.ln_final, most_read, arena), readout(job, layout.unembedding, most_read, arena),
          embedded(arena.matrix(most_rows, width)), table(arena.matrix(layout.embedding.rows, width)) {
        const int inner = job.shape.inner();
        for (const LayerLayout& at : layout.layers) {
            if (&at == &layout.layers.back() && !job.reads_every_position()) {
                at_end.emplace(at, EndAttention(job.shape, at.qkv, strings, arena), most_rows, strings, arena);
            } else {
                const Attention heads(job.shape, at.qkv, strings, most_rows, arena);
                full.emplace_back(at, heads, most_rows, most_rows, arena);
            }
        }
        d = {arena.matrix(most_rows, width), arena.matrix(most_rows, width), arena.matrix(most_rows, inner),
             arena.matrix(most_rows, width)};
        p = {{job.weights, job.first, job.second, nullptr, false, false, {}, {}},
             arena.matrix(4 * inner, 4 * LANES).data};
    }

    const Rows& input_of(size_t layer) const { return layer == 0 ? batch.cells : batch.nodes; }
    int rows_read() const { return at_end ? batch.size : batch.nodes.count; }

    void forward(const String* strings, int count, bool training) {
        batch.pack(strings, count);
        const Matrix vectors = p[layout.embedding];
        for (int r = 0; r < batch.cells.count; r++) {
            const float *token = vectors[batch.cell_token[r]], *position = vectors[vocabulary + batch.cell_position[r]];
            for (int c = 0; c < width; c += LANES) store(embedded[r] + c, load(token + c) + load(position + c));
        }
        forward_from(0, training);
    }

    void forward_from(size_t layer, bool training) {
        Matrix x = layer == 0 ? embedded : full[layer - 1].out;
        for (size_t i = layer; i < full.size(); i++) x = full[i].forward(p, batch, input_of(i), x, training);
        if (at_end) x = at_end->forward(p, batch, input_of(full.size()), x, training);
        norm.forward(p, x, rows_read());
    }

    // The first layer in which two sets of weights differ, or else the last. It is -1 if their embeddings differ.
    int first_change(const float* these, const float* those) const {
        int layer = -1;
        for (const LayerLayout& next : layout.layers) {
            if (std::memcmp(these, those, sizeof(float) * next.ln1.gain.offset)) break;
            layer++;
        }
        return layer;
    }

    // What the unembedding reads at a string's END, when scoring.
    const float* state_of(int s) const { return norm.out[s]; }

    // Learns from the strings just run, each target with weight `share`. Returns the sum of the targets' losses.
    double backward(float share) {
        readout.targets.clear();
        for (int s = 0; s < batch.size; s++) {
            const String& string = batch.strings[s];
            if (at_end)
                readout.targets.push_back({s, string.label});
            else
                for (int position = 0; position < string.length; position++)
                    readout.targets.push_back({batch.nodes.path[s][position], string.token_after(position)});
        }
        const double loss = readout.backward(p, norm.out, rows_read(), share, d.spare);
        clear(d.stream, rows_read(), width);
        norm.backward(p, d.spare, d.stream, rows_read());
        if (at_end) at_end->backward(p, batch, input_of(full.size()), d);
        for (size_t i = full.size(); i-- > 0;) full[i].backward(p, batch, input_of(i), d);

        clear(table, layout.embedding.rows, width);
        for (int r = 0; r < batch.cells.count; r++) {
            float *token = table[batch.cell_token[r]], *position = table[vocabulary + batch.cell_position[r]];
            for (int c = 0; c < width; c += LANES) {
                add(token + c, load(d.stream[r] + c));
                add(position + c, load(d.stream[r] + c));
            }
        }
        p.learn(layout.frozen_to ? layout.embedding.first_rows(vocabulary) : layout.embedding, table);
        return loss;
    }
};
