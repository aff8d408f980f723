// The unembedding and the loss, for transformers and LSTMs alike.

// One term of the loss: a row of states, and which of the loss's logits should be the highest there.
struct Target { int row, right; };

struct Readout {
    Unembedding at;
    int width;
    std::vector<int> answers;  // each answer's row of the unembedding
    std::vector<int> choices;  // the rows whose logits are in the loss: those of the answers, or all
    std::vector<Target> targets;
    Matrix d_matrix, d_bias;
    Matrix errors;    // [choice, row]: the logits, and then their gradients
    Matrix counts;    // [1, row]: how many targets each row has
    Matrix in_lanes;  // [width, LANES]

    Readout(const Job& job, Unembedding where, int rows, Arena& arena)
        : at(where), width(where.matrix.cols), answers(job.answer_tokens, job.answer_tokens + job.shape.answers),
          d_matrix(arena.matrix(at.matrix.rows, width)), d_bias(arena.matrix(1, whole_vectors(at.matrix.rows))),
          errors(arena.matrix(at.matrix.rows, whole_vectors(rows))), counts(arena.matrix(1, whole_vectors(rows))),
          in_lanes(arena.matrix(width, LANES)) {
        std::vector<int> all(at.matrix.rows);
        std::iota(all.begin(), all.end(), 0);
        if (job.shape.unembeds_answers_alone()) answers = all;
        choices = job.shape.next_token ? all : answers;
        targets.reserve(rows);
    }

    float logit(const Parameters& p, const float* state, int answer) const {
        const float product = dot(state, p[at.matrix][answers[answer]], width);
        return at.bias ? product + p[*at.bias][0][answers[answer]] : product;
    }

    // Learns from `targets`, each with weight `share`, and writes d_states. Returns the sum of their losses.
    double backward(const Parameters& p, Matrix states, int rows, float share, Matrix d_states) const {
        clear(d_matrix, at.matrix.rows, width);
        clear(d_bias, 1, whole_vectors(at.matrix.rows));
        const double loss = choices.size() == 2 ? by_margins(p, states, share, d_states)
                                                : by_softmax(p, states, rows, share, d_states);
        p.learn(at.matrix, d_matrix);
        if (at.bias) p.learn(*at.bias, d_bias);
        return loss;
    }

private:
    // Between two answers the softmax is a sigmoid, which rounds differently. Each row has one target.
    double by_margins(const Parameters& p, Matrix states, float share, Matrix d_states) const {
        const Matrix unembedding = p[at.matrix];
        double loss = 0;
        for (const auto& [row, answer] : targets) {
            const int right = answers[answer], wrong = answers[1 - answer];
            const float margin = logit(p, states[row], answer) - logit(p, states[row], 1 - answer);
            loss += cross_entropy(margin);
            const Vec error = sigmoid_of_negative(splat(margin)) * splat(share);
            float lanes[LANES];
            store(lanes, error);
            d_bias[0][wrong] += lanes[0];
            d_bias[0][right] -= lanes[0];
            for (int c = 0; c < width; c += LANES) {
                store(d_states[row] + c, error * (load(unembedding[wrong] + c) - load(unembedding[right] + c)));
                const Vec push = error * load(states[row] + c);
                add(d_matrix[wrong] + c, push);
                add(d_matrix[right] + c, splat(0) - push);
            }
        }
        return loss;
    }

    // As in attention, sixteen rows lie across the lanes, so the softmax needs no sum across lanes.
    double by_softmax(const Parameters& p, Matrix states, int rows, float share, Matrix d_states) const {
        const int size = int(choices.size());
        const Along unembedding{p[at.matrix], choices.data()};
        for (int first = 0; first < rows; first += LANES) {
            const Matrix logits = errors.from_column(first), group{states[first], states.stride};
            rows_to_lanes(std::min(LANES, rows - first), width, RowsOf{group}, StoreIn{in_lanes});
            product(size, LANES, width, unembedding, RowsOf{in_lanes}, StoreIn{logits});
            if (at.bias)
                for (int i = 0; i < size; i++) add(logits[i], splat(p[*at.bias][0][choices[i]]));
            Vec top = load(logits[0]);
            for (int i = 1; i < size; i++) top = max(load(logits[i]), top);
            for (int i = 0; i < size; i++) store(logits[i], load(logits[i]) - top);
        }

        double loss = 0;
        clear(counts, 1, whole_vectors(rows));
        for (const auto& [row, right] : targets) counts[0][row]++, loss -= errors[right][row];
        for (int first = 0; first < rows; first += LANES) loss += counted_softmax(first);
        for (const auto& [row, right] : targets) errors[right][row]--;
        for (int i = 0; i < size; i++) {
            Vec total = splat(0);
            for (int first = 0; first < rows; first += LANES) {
                const Vec error = load(errors[i] + first) * splat(share);
                store(errors[i] + first, error);
                total = total + error;
            }
            d_bias[0][choices[i]] = sum(total);
        }

        product(rows, width, size, Transposed{errors}, unembedding, StoreIn{d_states});
        product(size, width, rows, Plain{errors}, RowsOf{states}, Along{d_matrix, choices.data()});
        return loss;
    }

    // Turns the logits of sixteen rows into probabilities times `counts`. Returns the logarithms of the denominators,
    // summed over the targets. They are only reported, so the C library cannot reach the weights.
    double counted_softmax(int first) const {
        const int size = int(choices.size());
        const Matrix logits = errors.from_column(first);
        Vec total = splat(0);
        for (int i = 0; i < size; i++) {
            const Vec e = exp(load(logits[i]));
            store(logits[i], e);
            total = total + e;
        }
        const Vec by = load(counts[0] + first) / total;
        for (int i = 0; i < size; i++) store(logits[i], load(logits[i]) * by);

        float totals[LANES];
        store(totals, total);
        double logarithms = 0;
        for (int lane = 0; lane < LANES; lane++) logarithms += counts[0][first + lane] * std::log(double(totals[lane]));
        return logarithms;
    }
};
