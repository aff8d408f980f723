// The C entry points: check a job, pick the back end, and set the floating-point mode around it.
#include "layout.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define QUOTE_(x) #x
#define QUOTE(x) QUOTE_(x)

using namespace dyck;

namespace {

struct BackEnd {
    void (*run)(const Job&);
    double (*spin)(int64_t);
};

// Null functions when this processor lacks the back end.
BackEnd back_end(const char* name) {
    if (!name) return {};
#if defined(__x86_64__)
    if (!std::strcmp(name, "avx512") && __builtin_cpu_supports("avx512f")) return {avx512::run, avx512::spin};
    if (!std::strcmp(name, "avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return {avx2::run, avx2::spin};
#elif defined(__aarch64__)
    if (!std::strcmp(name, "neon")) return {neon::run, neon::spin};
#endif
    if (!std::strcmp(name, "portable")) return {portable::run, portable::spin};
    return {};
}

// Rounds to nearest and flushes denormals, which weight decay breeds and which are very slow.
class FloatMode {
#if defined(__x86_64__)
    const unsigned saved = _mm_getcsr();

public:
    FloatMode() { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~FloatMode() { _mm_setcsr(saved); }
#elif defined(__aarch64__)
    uint64_t saved;

public:
    FloatMode() {
        asm volatile("mrs %0, fpcr" : "=r"(saved));
        asm volatile("msr fpcr, %0" : : "r"(uint64_t(1) << 24));
    }
    ~FloatMode() { asm volatile("msr fpcr, %0" : : "r"(saved)); }
#endif
};

// The position of a row's first END, or 0 if the row does not begin with START, symbols, END.
int end_of(const uint8_t* row, const Shape& shape) {
    int position = 1;
    while (position < shape.context - 1 && row[position] >= FIRST_SYMBOL && row[position] < shape.vocabulary)
        position++;
    return row[0] == START && row[position] == END ? position : 0;
}

const char* fault_in_answers(const Job& job) {
    if (job.shape.answers < 1 || job.shape.answers > MOST_VOCABULARY) return "there must be 1 to 256 answers";
    bool seen[MOST_VOCABULARY] = {};
    for (int answer = 0; answer < job.shape.answers; answer++) {
        const int token = job.answer_tokens[answer];
        if (token >= job.shape.vocabulary || seen[token]) return "each answer must have a token of its own";
        seen[token] = true;
    }
    return nullptr;
}

const char* fault_in_targets(const Job& job) {
    const Shape& shape = job.shape;
    for (int64_t i = 0; i < job.strings; i++) {
        if (!shape.next_token) {
            if (job.labels[i] < shape.answers) continue;
            return shape.answers == 2 ? "a label is not 0 or 1" : "a label is not the index of an answer";
        }
        const uint8_t* row = job.tokens + i * shape.context;
        if (job.lengths[i] <= end_of(row, shape) || job.lengths[i] > shape.context)
            return "a length must take in its row's first END, and fit in the context";
        if (std::max(job.labels[i], *std::max_element(row, row + job.lengths[i])) >= shape.vocabulary)
            return "an output has a token that is not in the vocabulary";
    }
    return nullptr;
}

const char* fault_in(const Job& job) {
    const Shape& shape = job.shape;
    if (shape.vocabulary <= FIRST_SYMBOL || shape.vocabulary > MOST_VOCABULARY) return "there must be 4 to 256 tokens";
    if (shape.context < 2 || shape.context > MOST_CONTEXT) return "a row must have 2 to 128 tokens";
    if (shape.layers < 1 || shape.layers > 1024) return "layers must be from 1 to 1024";
    if (shape.width < LANES || shape.width > 8192 || shape.width % LANES)
        return "the width must be a multiple of 16, up to 8192";
    if (shape.hidden < 0 || shape.hidden > 8192 || shape.hidden % LANES || (shape.hidden && shape.heads))
        return "an LSTM has no heads, and a hidden size that is a multiple of 16, up to 8192";
    if (!shape.hidden && (shape.heads < 1 || shape.width % shape.heads || shape.head_size() < 8))
        return "the heads must divide the width into parts of 8 or more";
    if (shape.reads_padding && shape.next_token) return "an LSTM that predicts next tokens must be read at END";
    if (const char* fault = fault_in_answers(job)) return fault;
    if (job.parameters != (shape.hidden ? LstmLayout(shape).size : Layout(shape).size))
        return "the number of parameters does not fit the shape";
    if (job.strings < 0 || !job.weights || !job.tokens || !job.out) return "an array is missing";
    for (int64_t i = 0; i < job.strings; i++)
        if (!end_of(job.tokens + i * shape.context, shape)) return "a token row is not START, symbols, END";
    if (job.variants < 1 || (job.variants > 1 && (job.action != SCORE || shape.hidden)))
        return "only transformers that are scored can have several variants";
    if (job.action == SCORE) return nullptr;
    if (!job.labels || !job.first || !job.second || (shape.next_token && !job.lengths)) return "an array is missing";
    if (job.batch < 1 || job.batch > job.strings || job.strings % job.batch)
        return "the strings do not make whole batches";
    if (job.step < 0 || job.step > INT64_MAX - job.strings - 1) return "the step is out of range";
    return fault_in_targets(job);
}

}  // namespace

// Returns null, or why the job was refused.
EXPORT const char* dyck_run(const char* isa, const Job* job) {
    try {
        if (!back_end(isa).run) return "this processor lacks that instruction set";
        if (const char* fault = job ? fault_in(*job) : "the job is missing") return fault;
        [[maybe_unused]] const FloatMode mode;
        back_end(isa).run(*job);
        return nullptr;
    } catch (const std::exception&) {
        return "out of memory";
    }
}

EXPORT int dyck_supports(const char* isa) { return back_end(isa).run != nullptr; }

// Returns the number of floating-point operations done.
EXPORT double dyck_spin(const char* isa, int64_t rounds) { return back_end(isa).spin ? back_end(isa).spin(rounds) : 0; }

EXPORT const char* dyck_source_hash() { return QUOTE(SOURCE_HASH); }
