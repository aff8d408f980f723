// Scoring and training, written once over Vec. Each back end includes this inside its own namespace.
#include "underflow.h"
#include "functions.h"
#include "matrix.h"
#include "parameters.h"
#include "layers.h"
#include "attention.h"
#include "end_attention.h"
#include "readout.h"
#include "transformer.h"
#include "lstm.h"

// A variant runs only from the first layer in which it differs from the variant before it.
template <class Model>
void score(const Job& job) {
    constexpr bool HAS_VARIANTS = std::is_same_v<Model, Transformer>;
    std::vector<String> strings(job.strings);
    sort_strings(job, 0, job.strings, strings.data());
    Model model(job, Rows::MOST_STRINGS);
    const auto weights_of = [&job](int64_t variant) { return job.weights + variant * job.parameters; };
    std::vector<int> first_change(job.variants, -1);
    if constexpr (HAS_VARIANTS)
        for (int64_t v = 1; v < job.variants; v++) first_change[v] = model.first_change(weights_of(v - 1), weights_of(v));

    for (int64_t first = 0; first < job.strings; first += Rows::MOST_STRINGS) {
        const int count = int(std::min<int64_t>(Rows::MOST_STRINGS, job.strings - first));
        for (int64_t v = 0; v < job.variants; v++) {
            model.p.learner.weights = weights_of(v);
            if (first_change[v] < 0) model.forward(&strings[first], count, false);
            else if constexpr (HAS_VARIANTS) model.forward_from(first_change[v], false);
            for (int s = 0; s < count; s++) {
                float* logits = job.out + (v * job.strings + strings[first + s].index) * job.shape.answers;
                for (int answer = 0; answer < job.shape.answers; answer++)
                    logits[answer] = model.readout.logit(model.p, model.state_of(s), answer);
            }
        }
    }
}

template <class Model>
void train(const Job& job) {
    const int part = int(std::min<int64_t>(Rows::MOST_STRINGS, job.batch));
    std::vector<String> strings(job.batch);
    Model model(job, part);
    Learner& learner = model.p.learner;
    const bool clips = job.clip > 0;  // then no weight can move before the whole gradient is known
    if (job.batch > part || clips) learner.held = model.arena.matrix(1, job.parameters).data;
    for (int64_t step = 0; step < job.strings / job.batch; step++) {
        sort_strings(job, step * job.batch, job.batch, strings.data());
        learner.adam = Adam(job, job.step + step + 1);
        int64_t targets = 0;
        for (const String& string : strings) targets += job.reads_every_position() ? string.length : 1;
        double loss = 0;
        for (int64_t first = 0; first < job.batch; first += part) {
            learner.add_held = first > 0;
            learner.update = first + part >= job.batch && !clips;
            model.forward(&strings[first], int(std::min<int64_t>(part, job.batch - first)), true);
            loss += model.backward(1.0f / float(targets));
        }
        if (clips) learn_clipped(learner, model.layout, float(job.clip));
        job.out[step] = float(loss / double(targets));
    }
}

void run(const Job& job) {
    if (job.shape.hidden) job.action == SCORE ? score<Lstm>(job) : train<Lstm>(job);
    else job.action == SCORE ? score<Transformer>(job) : train<Transformer>(job);
}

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
        UNROLL for (int i = 0; i < CHAINS; i++) total[i] = hardware_fma(total[i], factor, factor);
    UNROLL for (int i = 0; i < CHAINS; i++) unknown = sum(total[i]);
    return 2.0 * double(rounds) * CHAINS * LANES;
}
