// What a caller asks of the kernel, shared by the entry points and every back end.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <numeric>
#include <optional>
#include <type_traits>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

namespace dyck {

constexpr int LANES = 16;
constexpr int MOST_CONTEXT = 128, MOST_VOCABULARY = 256;
enum Token : uint8_t { START, PAD, END, FIRST_SYMBOL };

constexpr int whole_vectors(int floats) { return (floats + LANES - 1) / LANES * LANES; }

struct Shape {
    int32_t vocabulary, context;  // the tokens that there are, and the tokens in a row
    int32_t layers, heads, width;
    int32_t hidden = 0;         // an LSTM has this, and no heads
    int32_t reads_padding = 0;  // whether an LSTM answers at the last padded position, or at END
    int32_t attention_only = 0;    // whether a transformer has no MLPs
    int32_t frozen_positions = 0;  // whether its table of positions is left untrained
    int32_t answers = 2;           // how many there are. `Job` has their tokens
    int32_t next_token = 0;        // whether the loss is on each next token, or on the answer alone

    int head_size() const { return width / heads; }
    // Heads are padded to whole vectors with zeros, which have no gradient and so stay zero.
    int padded_head() const { return whole_vectors(head_size()); }
    int inner() const { return heads * padded_head(); }
    // Otherwise the unembedding has a row for each token.
    bool unembeds_answers_alone() const { return hidden && !next_token; }
};

enum Action : int32_t { SCORE, TRAIN };

// Mirrored field for field by `Job` in __init__.py.
struct Job {
    Shape shape;
    Action action;
    int64_t parameters;     // floats in each of the next three arrays
    float* weights;
    float* first;           // Adam's moments; unused by SCORE
    float* second;
    int64_t strings;
    const uint8_t* tokens;  // [strings, context]
    const uint8_t* labels;  // [strings]: the answer's index, or under `next_token` the last token; unused by SCORE
    float* out;             // SCORE: logits [strings, answers]. TRAIN: loss [strings / batch]
    int64_t batch;
    int64_t step;           // Adam steps already taken
    double rate, decay;
    double shrink = 1;      // AdamW's factor on each weight, where `decay` is Adam's coupled L2
    int64_t variants = 1;   // SCORE can take several transformers at once: `weights` and `out` then hold as many
    double beta2 = 0.999, eps = 1e-8;
    double clip = 0;        // the largest norm of a step's gradient, or 0 for no limit
    const int64_t* lengths = nullptr;  // [strings]: the positions in use, where the job trains on next tokens
    uint8_t answer_tokens[MOST_VOCABULARY] = {0, 1};

    // Otherwise a string stops at its first END, and is read only there.
    bool reads_every_position() const { return action == TRAIN && shape.next_token; }
};

namespace avx512 { void run(const Job& job); double spin(int64_t rounds); }
namespace avx2 { void run(const Job& job); double spin(int64_t rounds); }
namespace neon { void run(const Job& job); double spin(int64_t rounds); }
namespace portable { void run(const Job& job); double spin(int64_t rounds); }

}  // namespace dyck
