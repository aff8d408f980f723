// Sizes, the place of each weight in the flat array, and the working memory of one thread block.
//
// The build defines THREADS, STAGE_FLOATS, BATCH, WORK_BYTES, LAYER_BYTES and FLUSHES_AS_X86: see build.py.
#pragma once

#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(n) PRAGMA(unroll n)

// The block's threads share out n items.
#define EACH(i, n) for (int i = threadIdx.x; i < (n); i += THREADS)
// Four threads take each item. Together they hold the 16 lanes of the CPU kernel's vector.
#define EACH_BY_FOUR(i, n) for (int i = threadIdx.x / 4; i < (n); i += THREADS / 4)

using u64 = unsigned long long;

constexpr int W = 64, WIDE = 4 * W;  // the width of the residual stream, and of the MLP
constexpr int CONTEXT = 42, KEYS = 48;  // KEYS is CONTEXT in whole vectors
constexpr int VOCABULARY = 5, MOST_HEADS = 8;
constexpr int ROWS = BATCH * CONTEXT, WARPS = THREADS / 32;
enum Token { START, PAD, END, OPEN, CLOSE };

// The flat array is the CPU kernel's, without the padding of small heads. A bias follows its matrix or gain.
constexpr int EMBEDDING = (VOCABULARY + CONTEXT) * W;  // before the layers
constexpr int LN1 = 0;                                 // these six are offsets within a layer
constexpr int QKV = LN1 + 2 * W;
constexpr int OUT = QKV + (W + 1) * 3 * W;
constexpr int LN2 = OUT + (W + 1) * W;
constexpr int UP = LN2 + 2 * W;
constexpr int DOWN = UP + (W + 1) * WIDE;
constexpr int LAYER = DOWN + (WIDE + 1) * W;
constexpr int READOUT = (2 + VOCABULARY) * W;  // after the layers: the final LayerNorm, then the unembedding

// A LayerNorm's rows before and after gain and bias, and each row's 1 / standard deviation.
struct alignas(16) Norm { float unit[ROWS * W], out[ROWS * W], scale[ROWS]; };

// What one layer's forward pass keeps for its backward pass.
struct Saved {
    Norm ln1, ln2;
    float qkv[ROWS * 3 * W], z[ROWS * W], stream[ROWS * W];
    float hidden[ROWS * WIDE], slope[ROWS * WIDE];  // the GELU's value and derivative
    float pattern[MOST_HEADS][CONTEXT][ROWS];       // head, key, the query's node
};

// The last layer's attention. A name that begins with d_ is the gradient of the one without.
struct AtEnd {
    float inputs[BATCH * W], d_inputs[BATCH * W], queries[BATCH * W], d_queries[BATCH * W];
    float folded[BATCH * MOST_HEADS * W], d_folded[BATCH * MOST_HEADS * W];  // [string, head, width]
    float mixes[BATCH * MOST_HEADS * W], d_mixes[BATCH * MOST_HEADS * W];
    float pattern[BATCH * MOST_HEADS * KEYS], d_scores[BATCH * MOST_HEADS * KEYS];  // [string, head, key]
};

// It lies in the GPU's main memory, and is followed there by a `Saved` for each layer.
struct Work {
    float embedded[ROWS * W];
    float d_stream[2][ROWS * W], d_z[ROWS * W], d_norm[ROWS * W], d_query[ROWS * W], d_qkv[ROWS * 3 * W];
    float d_scores[MOST_HEADS][CONTEXT][ROWS];
    AtEnd end;
    Norm final;
    float logits[BATCH * 2];

    INLINE Saved* layers() { return reinterpret_cast<Saved*>(this + 1); }
};
static_assert(sizeof(Work) <= WORK_BYTES && sizeof(Saved) <= LAYER_BYTES, "build.py allows too little working memory");
