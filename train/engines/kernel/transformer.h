// The transformer, written once over Vec. Each back end includes this inside its own namespace.
#include "functions.h"
#include "matrix.h"
#include "parameters.h"
#include "layers.h"
#include "attention.h"
#include "end_attention.h"

// Gradients on their way down, shared by all layers. Each is [rows, width or inner].
struct Gradients { Matrix stream, below, z, spare; };

// One residual block. Its input rows are cells or nodes; its output rows are nodes or strings.
template <class Heads>
struct Layer {
    Affine projection;
    LayerNorm norm;
    Heads attention;
    Mlp mlp;
    Matrix z, out;
    std::vector<int> source;  // the input row that each output row continues
    int rows = 0;

    Layer(const LayerLayout& at, Heads heads, int most_in, int most_out, Arena& arena)
        : projection(at.out), norm(at.ln1, most_in, arena), attention(heads), mlp(at, most_out, arena),
          z(arena.matrix(most_out, at.out.matrix.rows)), out(arena.matrix(most_out, at.out.matrix.cols)),
          source(most_out) {}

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
        mlp.forward(p, out, rows, training);
        return out;
    }

    // Turns d.stream from the gradient of the output rows into that of the input rows.
    void backward(const Parameters& p, const Batch& batch, const Rows& in, Gradients& d) const {
        const int width = norm.width;
        mlp.backward(p, d.stream, d.spare, rows);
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

struct Model {
    Arena arena;
    Layout layout;
    int width, most_rows;
    Parameters p;
    Batch batch;
    std::vector<Layer<Attention>> early;
    Layer<EndAttention> last;
    LayerNorm norm;
    Matrix embedded, table;  // [cell, width], [token or position, width]
    Gradients d;

    Model(const Job& job, int strings)
        : layout(job.shape), width(job.shape.width), most_rows(strings * CONTEXT),
          last(layout.layers.back(), EndAttention(job.shape, layout.layers.back().qkv, strings, arena), most_rows,
               strings, arena),
          norm(layout.ln_final, strings, arena), embedded(arena.matrix(most_rows, width)),
          table(arena.matrix(VOCABULARY + CONTEXT, width)) {
        const int inner = job.shape.inner();
        for (int i = 0; i + 1 < job.shape.layers; i++) {
            const Attention heads(job.shape, layout.layers[i].qkv, strings, most_rows, arena);
            early.emplace_back(layout.layers[i], heads, most_rows, most_rows, arena);
        }
        d = {arena.matrix(most_rows, width), arena.matrix(most_rows, width), arena.matrix(most_rows, inner),
             arena.matrix(most_rows, width)};
        p = {{job.weights, job.first, job.second, nullptr, false, false, {}, {}},
             arena.matrix(4 * inner, 4 * LANES).data};
    }

    const Rows& input_of(size_t layer) const { return layer == 0 ? batch.cells : batch.nodes; }

    void forward(const String* strings, int count, bool training) {
        batch.pack(strings, count);
        const Matrix vectors = p[layout.embedding];
        for (int r = 0; r < batch.cells.count; r++) {
            const float *token = vectors[batch.cell_token[r]], *position = vectors[VOCABULARY + batch.cell_position[r]];
            for (int c = 0; c < width; c += LANES) store(embedded[r] + c, load(token + c) + load(position + c));
        }
        Matrix x = embedded;
        for (size_t i = 0; i < early.size(); i++) x = early[i].forward(p, batch, input_of(i), x, training);
        norm.forward(p, last.forward(p, batch, input_of(early.size()), x, training), count);
    }

    float logit(int s, int answer) const { return dot(norm.out[s], p[layout.unembedding][answer], width); }

    // Learns from the strings just run, each with weight `share`. Returns the sum of their losses.
    double backward(const uint8_t* labels, float share) {
        const Matrix unembedding = p[layout.unembedding];
        double loss = 0;
        clear(table, VOCABULARY, width);
        for (int s = 0; s < batch.size; s++) {
            const int right = labels[batch.strings[s].index], wrong = 1 - right;
            const float margin = logit(s, right) - logit(s, wrong);
            // The loss is only reported, so the C library's rounding cannot reach the weights.
            loss += std::max(-double(margin), 0.0) + std::log1p(std::exp(-std::fabs(double(margin))));
            const Vec error = sigmoid_of_negative(splat(margin)) * splat(share);
            for (int c = 0; c < width; c += LANES) {
                store(d.spare[s] + c, error * (load(unembedding[wrong] + c) - load(unembedding[right] + c)));
                const Vec push = error * load(norm.out[s] + c);
                add(table[wrong] + c, push);
                add(table[right] + c, splat(0) - push);
            }
        }
        p.learn(layout.unembedding, table);
        clear(d.stream, batch.size, width);
        norm.backward(p, d.spare, d.stream, batch.size);
        last.backward(p, batch, input_of(early.size()), d);
        for (size_t i = early.size(); i-- > 0;) early[i].backward(p, batch, input_of(i), d);

        clear(table, VOCABULARY + CONTEXT, width);
        for (int r = 0; r < batch.cells.count; r++) {
            float *token = table[batch.cell_token[r]], *position = table[VOCABULARY + batch.cell_position[r]];
            for (int c = 0; c < width; c += LANES) {
                add(token + c, load(d.stream[r] + c));
                add(position + c, load(d.stream[r] + c));
            }
        }
        p.learn(layout.embedding, table);
        return loss;
    }
};

inline void score(const Job& job) {
    std::vector<String> strings(job.strings);
    sort_strings(job.tokens, 0, job.strings, strings.data());
    Model model(job, Rows::MOST_STRINGS);
    for (int64_t first = 0; first < job.strings; first += Rows::MOST_STRINGS) {
        const int count = int(std::min<int64_t>(Rows::MOST_STRINGS, job.strings - first));
        model.forward(&strings[first], count, false);
        for (int s = 0; s < count; s++)
            for (int answer = 0; answer < 2; answer++)
                job.out[2 * strings[first + s].index + answer] = model.logit(s, answer);
    }
}

inline void train(const Job& job) {
    const int part = int(std::min<int64_t>(Rows::MOST_STRINGS, job.batch));
    std::vector<String> strings(job.batch);
    Model model(job, part);
    Learner& learner = model.p.learner;
    if (job.batch > part) learner.held = model.arena.matrix(1, job.parameters).data;
    for (int64_t step = 0; step < job.strings / job.batch; step++) {
        sort_strings(job.tokens, step * job.batch, job.batch, strings.data());
        learner.adam = Adam(job.rate, job.decay, job.step + step + 1);
        double loss = 0;
        for (int64_t first = 0; first < job.batch; first += part) {
            learner.add_held = first > 0;
            learner.update = first + part >= job.batch;
            model.forward(&strings[first], int(std::min<int64_t>(part, job.batch - first)), true);
            loss += model.backward(job.labels, 1.0f / float(job.batch));
        }
        job.out[step] = float(loss / double(job.batch));
    }
}

void run(const Job& job) { job.task == SCORE ? score(job) : train(job); }

// Independent multiply-adds on registers alone: the most that this back end can do.
double spin(int64_t rounds) {
    constexpr int CHAINS = TILE_VECTORS > 1 ? 12 : TILE_ROWS;
    volatile float unknown = 0.5f;  // or the compiler would merge equal lanes and chains
    Vec total[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) {
        float lanes[LANES];
        for (float& lane : lanes) lane = unknown;
        total[i] = load(lanes);
    }
    const Vec factor = splat(unknown);
    for (int64_t round = 0; round < rounds; round++)
        UNROLL for (int i = 0; i < CHAINS; i++) total[i] = fma(total[i], factor, factor);
    UNROLL for (int i = 0; i < CHAINS; i++) unknown = sum(total[i]);
    return 2.0 * double(rounds) * CHAINS * LANES;
}
