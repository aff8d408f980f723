// The LSTM of torch.nn.LSTM. A layer runs over all positions before the next begins, so that only
// its recurrent weights need to stay in cache. Its activations do not fit there, so each position's
// product asks for those of the next.

INLINE void prefetch(const float* at) { __builtin_prefetch(at, 0, 2); }

// Working memory that the layers share.
struct LstmScratch {
    Panels panels;
    Matrix before;            // [position's nodes, hidden]: their parents' outputs
    Matrix transposed;        // [inputs, nodes]: the left factor of a weight's gradient
    Matrix d_weights;         // [inputs, 4 hidden]
    Matrix by_token;          // [token, 4 hidden]: the first layer's input to the gates; then sums of gradients
    Matrix bias;              // [1, 4 hidden]: the sum of both biases
    Matrix d_output;          // [nodes and the root, hidden]; in the end [token, width]
    Matrix d_cell;            // [nodes and the root, hidden]
};

struct LstmLayer {
    LstmLayerLayout at;
    bool reads_tokens;  // the first layer's input has a row per token, and the others' a row per node
    int hidden, root, vocabulary;
    Matrix gates;                   // [nodes, 4 hidden]. The backward pass leaves their inputs' gradients here
    Matrix cell, squashed, output;  // [nodes, hidden], then the root's zeros; `squashed` is the cell's tanh

    LstmLayer(LstmLayerLayout where, bool is_first, int nodes, int tokens, Arena& arena)
        : at(where), reads_tokens(is_first), hidden(where.recurrent.matrix.rows), root(nodes), vocabulary(tokens),
          gates(arena.matrix(nodes, 4 * hidden)), cell(arena.matrix(nodes + 1, hidden)),
          squashed(arena.matrix(nodes, hidden)), output(arena.matrix(nodes + 1, hidden)) {
        clear({cell[root], 0}, 1, hidden);
        clear({output[root], 0}, 1, hidden);
    }

    void forward(const Parameters& p, const Levels& trie, Matrix x, LstmScratch& s) const {
        const int n = hidden, nodes = trie.count();
        float* bias = s.bias[0];
        for (int c = 0; c < 4 * n; c += LANES)
            store(bias + c, load(p[at.input.bias][0] + c) + load(p[at.recurrent.bias][0] + c));
        s.panels.copy(p[at.input.matrix], at.input.matrix.rows, 4 * n);
        const Matrix to = reads_tokens ? s.by_token : gates;
        s.panels.times(x, 0, reads_tokens ? vocabulary : nodes,
                       [=](int r, int c, Vec a) { store(to[r] + c, a + load(bias + c)); });

        s.panels.copy(p[at.recurrent.matrix], n, 4 * n);
        for (int position = 0; position < trie.context; position++) {
            const int first = trie.first[position], rows = trie.first[position + 1] - first;
            for (int r = 0; r < rows; r++) {
                std::memcpy(s.before[r], output[trie.parent[first + r]], n * sizeof(float));
                if (reads_tokens) std::memcpy(gates[first + r], to[trie.token[first + r]], 4 * n * sizeof(float));
            }
            s.panels.times(s.before, 0, rows, [g = gates, first, rows, nodes](int r, int c, Vec a) {
                add(g[first + r] + c, a);
                prefetch(g[std::min(first + r + rows, nodes - 1)] + c);
            });
            for (int r = first; r < first + rows; r++) step(r, trie.parent[r]);
        }
    }

    // Turns s.d_output from the gradient of this layer's output into that of its input x.
    void backward(const Parameters& p, const Levels& trie, Matrix x, LstmScratch& s) const {
        const int n = hidden, nodes = trie.count();
        clear(s.d_cell, root + 1, n);
        s.panels.copy_transposed(p[at.recurrent.matrix], n, 4 * n);
        for (int position = trie.context; position-- > 0;) {
            const int first = trie.first[position], end = trie.first[position + 1];
            for (int r = first; r < end; r++) step_back(r, trie.parent[r], s);
            if (position == 0) break;
            s.panels.times(gates, first, end, [g = gates, squash = squashed, state = cell, d_out = s.d_output,
                                               d_state = s.d_cell, parent = trie.parent](int r, int c, Vec a) {
                const int next = parent[r], after = parent[next];
                add(d_out[next] + c, a);
                UNROLL for (int i = 0; i < 4; i++) prefetch(g[next] + 4 * c + i * LANES);
                prefetch(squash[next] + c), prefetch(state[after] + c);
                prefetch(d_out[after] + c), prefetch(d_state[after] + c);
            });
        }
        learn(p, at.recurrent.matrix, Along{output, trie.parent}, gates, nodes, s);

        clear(s.by_token, vocabulary, 4 * n);
        for (int r = 0; r < nodes; r++)
            for (int c = 0; c < 4 * n; c += LANES) add(s.by_token[trie.token[r]] + c, load(gates[r] + c));
        p.learn_bias(at.input.bias, s.by_token, vocabulary);
        p.learn_bias(at.recurrent.bias, s.by_token, vocabulary);

        const Matrix dy = reads_tokens ? s.by_token : gates;
        const int rows = reads_tokens ? vocabulary : nodes;
        s.panels.copy_transposed(p[at.input.matrix], at.input.matrix.rows, 4 * n);
        s.panels.times(dy, 0, rows, StoreIn{s.d_output});
        learn(p, at.input.matrix, RowsOf{x}, dy, rows, s);
    }

private:
    // The gates first and the states after, so that neither pass waits on its own divisions.
    __attribute__((noinline, flatten)) void step(int node, int parent) const {
        const int n = hidden;
        float *i = gates[node], *f = i + n, *g = f + n, *o = g + n;
        float *state = cell[node], *squash = squashed[node], *out = output[node];
        const float* before = cell[parent];
        for (int c = 0; c < 2 * n; c += LANES) store(i + c, sigmoid_of_negative(splat(0) - load(i + c)));
        for (int c = 0; c < n; c += LANES) store(g + c, tanh(load(g + c)));
        for (int c = 0; c < n; c += LANES) store(o + c, sigmoid_of_negative(splat(0) - load(o + c)));
        for (int c = 0; c < n; c += LANES) {
            const Vec now = fma(load(f + c), load(before + c), load(i + c) * load(g + c)), t = tanh(now);
            store(state + c, now);
            store(squash + c, t);
            store(out + c, load(o + c) * t);
        }
    }

    __attribute__((noinline, flatten)) void step_back(int node, int parent, const LstmScratch& s) const {
        const int n = hidden;
        float *i = gates[node], *f = i + n, *g = f + n, *o = g + n, *d_before = s.d_cell[parent];
        const float *d_out = s.d_output[node], *d_now = s.d_cell[node], *squash = squashed[node], *before = cell[parent];
        const Vec one = splat(1.0f);
        for (int c = 0; c < n; c += LANES) {
            const Vec t = load(squash + c), out_gate = load(o + c), through = load(d_out + c) * out_gate;
            store(o + c, through * t * (one - out_gate));
            const Vec d = fma(through, one - t * t, load(d_now + c));
            const Vec forget = load(f + c), kept = d * forget;
            add(d_before + c, kept);
            store(f + c, kept * load(before + c) * (one - forget));
            const Vec in_gate = load(i + c), fresh = load(g + c), let_in = d * in_gate;
            store(i + c, let_in * fresh * (one - in_gate));
            store(g + c, let_in * (one - fresh * fresh));
        }
    }

    // For y = x W. With hundreds of rows, it pays to copy both factors into the order they are read in.
    template <class From>
    static void learn(const Parameters& p, Block w, From x, Matrix dy, int rows, LstmScratch& s) {
        for (int r = 0; r < rows; r += LANES)
            rows_to_lanes(std::min(LANES, rows - r), w.rows, [=](int k) { return x(r + k); },
                          StoreIn{s.transposed.from_column(r)});
        constexpr int COLUMNS = 4 * LANES;
        for (int col = 0; col < w.cols; col += COLUMNS) {
            s.panels.copy(dy.from_column(col), rows, COLUMNS);
            s.panels.times(s.transposed, 0, w.rows, StoreIn{s.d_weights.from_column(col)});
        }
        p.learn(w, s.d_weights);
    }
};

struct Lstm {
    Arena arena;
    LstmLayout layout;
    int hidden, widest, most_nodes;
    int most_rows;  // of an input, which in the first layer has a row for each token
    int most_read;
    bool reads_padding, reads_every_position;
    Parameters p;
    LstmScratch s;
    Readout readout;
    std::vector<int> read;    // the node of each target
    Matrix states, d_states;  // [target, hidden]
    std::vector<LstmLayer> layers;
    Levels trie;
    const String* batch = nullptr;
    int size = 0;

    Lstm(const Job& job, int strings)
        : layout(job.shape), hidden(job.shape.hidden), widest(std::max(hidden, job.shape.width)),
          most_nodes(strings * job.shape.context), most_rows(std::max(most_nodes, job.shape.vocabulary)),
          most_read(job.reads_every_position() ? most_nodes : strings), reads_padding(job.shape.reads_padding),
          reads_every_position(job.reads_every_position()),
          p{{job.weights, job.first, job.second, nullptr, false, false, {}, {}}, nullptr},
          s{Panels(std::max(widest, most_rows), 4 * hidden, arena),
            arena.matrix(strings, hidden),
            arena.matrix(widest, (most_rows / LANES + 1) * LANES),
            arena.matrix(widest, 4 * hidden),
            arena.matrix(job.shape.vocabulary, 4 * hidden),
            arena.matrix(1, 4 * hidden),
            arena.matrix(most_rows + 1, widest),
            arena.matrix(most_nodes + 1, hidden)},
          readout(job, layout.unembedding, most_read, arena), read(most_read),
          states(arena.matrix(most_read, hidden)), d_states(arena.matrix(most_read, hidden)) {
        trie.context = job.shape.context;
        for (const LstmLayerLayout& at : layout.layers)
            layers.emplace_back(at, layers.empty(), most_nodes, job.shape.vocabulary, arena);
    }

    Matrix input_of(size_t layer) const { return layer ? layers[layer - 1].output : p[layout.embedding]; }

    void forward(const String* strings, int count, bool) {
        batch = strings, size = count;
        trie.pack(strings, count, reads_padding, most_nodes);
        for (size_t i = 0; i < layers.size(); i++) layers[i].forward(p, trie, input_of(i), s);
    }

    const float* state_of(int string) const { return layers.back().output[trie.answer[string]]; }

    // Learns from the strings just run, each target with weight `share`. Returns the sum of the targets' losses.
    double backward(float share) {
        int rows = 0;
        readout.targets.clear();
        for (int string = 0; string < size; string++) {
            const int last = batch[string].length - 1, first = reads_every_position ? 0 : last;
            int node = trie.answer[string];
            for (int position = last; position >= first; position--, node = trie.parent[node]) {
                std::copy_n(layers.back().output[node], hidden, states[rows]);
                readout.targets.push_back({rows, batch[string].token_after(position)});
                read[rows++] = node;
            }
        }
        const double loss = readout.backward(p, states, rows, share, d_states);
        clear(s.d_output, trie.count(), hidden);
        for (int r = 0; r < rows; r++)
            for (int c = 0; c < hidden; c += LANES) add(s.d_output[read[r]] + c, load(d_states[r] + c));
        for (size_t i = layers.size(); i-- > 0;) layers[i].backward(p, trie, input_of(i), s);
        p.learn(layout.embedding, s.d_output);
        return loss;
    }
};
