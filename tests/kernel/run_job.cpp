// Runs one job from standard input, for a build that ctypes cannot load: one for Arm, under qemu.
// In: the Job, its weights, its tokens and, to train, both moments, the labels and any lengths.
// Out: `out`, then the state if trained.
#include <cstdio>

#include "job.h"

using namespace dyck;
extern "C" const char* dyck_run(const char* isa, const Job* job);

template <class T>
T* read(int64_t count) {
    T* values = new T[count];
    return std::fread(values, sizeof(T), count, stdin) == size_t(count) ? values : nullptr;
}

int main(int, char** arguments) {
    Job job = *read<Job>(1);
    job.weights = read<float>(job.parameters);
    job.tokens = read<uint8_t>(job.strings * job.shape.context);
    if (job.action == TRAIN) {
        job.first = read<float>(job.parameters);
        job.second = read<float>(job.parameters);
        job.labels = read<uint8_t>(job.strings);
        if (job.shape.next_token) job.lengths = read<int64_t>(job.strings);
    }
    std::vector<float> out(job.action == TRAIN ? job.strings / job.batch : job.shape.answers * job.strings);
    job.out = out.data();
    if (const char* fault = dyck_run(arguments[1], &job)) return std::fputs(fault, stderr), 1;
    std::fwrite(job.out, sizeof(float), out.size(), stdout);
    if (job.action == TRAIN)
        for (float* group : {job.weights, job.first, job.second}) std::fwrite(group, sizeof(float), job.parameters, stdout);
}
