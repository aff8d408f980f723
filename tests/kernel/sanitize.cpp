// Drives the kernel over awkward shapes and strings, for a build with AddressSanitizer and UBSan.
#include <cstdio>
#include <random>

#include "layout.h"

using namespace dyck;
extern "C" const char* dyck_run(const char* isa, const Job* job);
extern "C" int dyck_supports(const char* isa);

std::mt19937 draw(0);

// Trains on one batch and scores it. A negative `fixed_length` gives strings of any length, and clipping.
bool runs(const char* isa, Shape shape, int batch, int fixed_length) {
    const int64_t size = shape.hidden ? LstmLayout(shape).size : Layout(shape).size;
    std::vector<float> weights(size), first(size), second(size), loss(1), logits(shape.answers * batch);
    for (float& weight : weights) weight = float(draw() % 200) / 1000 - 0.1f;
    std::vector<uint8_t> tokens(batch * shape.context, PAD), labels(batch);
    std::vector<int64_t> lengths(batch);
    for (int s = 0; s < batch; s++) {
        uint8_t* row = &tokens[s * shape.context];
        int length = 0;
        row[length++] = START;
        for (int left = fixed_length < 0 ? draw() % (shape.context - 1) : fixed_length; left > 0; left--)
            row[length++] = FIRST_SYMBOL + draw() % (shape.vocabulary - FIRST_SYMBOL);
        row[length++] = END;
        const int output = shape.next_token && s % 2 ? draw() % (shape.context - length + 1) : 0;
        for (int i = 0; i < output; i++) row[length++] = draw() % shape.vocabulary;
        lengths[s] = length;
        labels[s] = draw() % (shape.next_token ? shape.vocabulary : shape.answers);
    }
    Job job{shape, TRAIN, size, weights.data(), first.data(), second.data(), batch,
            tokens.data(), labels.data(), loss.data(), batch, 0, 1e-4, 0.01};
    job.clip = fixed_length < 0 ? 0.1 : 0;
    job.lengths = shape.next_token ? lengths.data() : nullptr;
    std::iota(job.answer_tokens, job.answer_tokens + shape.answers, shape.vocabulary - shape.answers);
    if (dyck_run(isa, &job)) return false;
    job.action = SCORE;
    job.out = logits.data();
    return !dyck_run(isa, &job) && std::isfinite(loss[0] + logits.back());
}

// Each job runs with two answers. All back ends share the code for more answers, for next tokens and for a batch in
// several parts, so those run on the fastest one alone: the portable back end would take minutes over them.
int main() {
    int jobs = 0;
    const char* const isas[] = {"avx512", "avx2", "neon", "portable"};
    const char* fastest = *std::find_if(std::begin(isas), std::end(isas), dyck_supports);
    for (const char* isa : isas)
        for (Shape shape : {Shape{5, 42, 1, 2, 16}, Shape{5, 42, 3, 4, 48}, Shape{5, 42, 2, 10, 80},
                            Shape{5, 42, 2, 1, 32}, Shape{5, 42, 2, 0, 16, 16, 1}, Shape{5, 42, 1, 0, 32, 16, 0},
                            Shape{5, 42, 2, 2, 16, 0, 0, 1, 1}, Shape{256, 128, 2, 2, 16}, Shape{4, 3, 2, 1, 16},
                            Shape{256, 4, 2, 0, 16, 16, 1}, Shape{7, 96, 1, 0, 16, 16, 0}})
            for (int batch : {1, 8, 17})
                for (int fixed_length : {0, shape.context - 2, -1}) {
                    if (!dyck_supports(isa) || (batch > 16 && isa != fastest)) continue;
                    Shape many = shape, next = shape;
                    many.answers = shape.vocabulary;
                    next.next_token = 1, next.reads_padding = 0;
                    if (!runs(isa, shape, batch, fixed_length)) return 1;
                    for (const Shape& each : {many, next})
                        if (isa == fastest && !runs(isa, each, batch, fixed_length)) return 1;
                    jobs++;
                }
    std::printf("%d jobs\n", jobs);
}
