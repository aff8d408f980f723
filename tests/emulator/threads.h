// CUDA's threads and intrinsics on one x86-64 core, in place of the kernel's platform.h.
//
// Each thread is a fiber, which runs until it must wait. They take turns upward or downward, so that a missing barrier
// changes the result in one of the two orders. It cannot show speed, or what NVIDIA's compiler makes of the source.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>
using std::max, std::min;

#define INLINE inline
#define PHASE
#define __shared__ static
#define __global__
#define __launch_bounds__(...)

inline void require(bool holds, const char* fault) {
    if (holds) return;
    std::fprintf(stderr, "emulator: %s\n", fault);
    std::abort();
}

inline bool setting_is(const char* name, const char* value) {
    return std::getenv(name) && std::string(std::getenv(name)) == value;
}

// ---- Threads

static struct { int x; } threadIdx, blockIdx;
enum Waiting { FOR_ITS_TURN, AT_SHUFFLE, AT_BARRIER, ENDED };

struct Fiber {
    jmp_buf context;
    Waiting waiting;
    float offered, published;                            // in a shuffle
    std::vector<std::pair<float*, const float*>> copies;  // that have not landed
    char stack[64 * 1024];
};
static Fiber fibers[THREADS];
static jmp_buf scheduler;

inline void yield(Waiting why) {
    fibers[threadIdx.x].waiting = why;
    if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
}

inline void __syncthreads() { yield(AT_BARRIER); }

inline float __shfl_xor_sync(unsigned mask, float value, int flip) {
    require(mask == 0xFu << (threadIdx.x % 32 / 4 * 4) && flip < 4, "only shuffles among four threads are emulated");
    fibers[threadIdx.x].offered = value;
    yield(AT_SHUFFLE);
    return fibers[threadIdx.x ^ flip].published;
}

__attribute__((noinline)) static void resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].context, 1);
}

// Runs up to four neighbours through their shuffles, as far as the next barrier.
static void run_group(int first, int count, bool downward) {
    Fiber* group = fibers + first;
    do {
        for (int i = 0; i < count; i++) resume(first + (downward ? count - 1 - i : i));
        for (int i = 0; i < count; i++) {
            require(group[i].waiting == group[0].waiting, "only some of four threads reached a shuffle or a barrier");
            group[i].published = group[i].offered;
        }
    } while (group[0].waiting == AT_SHUFFLE);
}

static void (*thread_body)();

__attribute__((noinline)) static void create_fiber(int thread) {
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fibers[thread].stack, 0, sizeof fibers[thread].stack};
    makecontext(&start, [] { yield(FOR_ITS_TURN), thread_body(), yield(ENDED); }, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&start);
}

static void run_block(int threads) {
    const bool downward = setting_is("EMULATED_ORDER", "downward");
    const int groups = (threads + 3) / 4;
    for (int thread = 0; thread < threads; thread++) create_fiber(thread);
    do {
        for (int i = 0; i < groups; i++) {
            const int first = 4 * (downward ? groups - 1 - i : i);
            run_group(first, min(4, threads - first), downward);
        }
        for (int thread = 0; thread < threads; thread++)
            require(fibers[thread].waiting == fibers[0].waiting, "a thread ended while others wait at a barrier");
    } while (fibers[0].waiting != ENDED);
}

// ---- Shared memory. It ends at a page that may not be touched, and holds NaN until something has landed in it.

static float* const STAGE = [] {
    constexpr size_t PAGE = 4096, ROOM = 1 << 20;
    char* pages = static_cast<char*>(mmap(nullptr, ROOM + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + ROOM, PAGE, PROT_NONE);
    return reinterpret_cast<float*>(pages + ROOM) - STAGE_FLOATS;
}();

inline void copy_quad(float* to, const float* from) {
    require((uintptr_t(to) | uintptr_t(from)) % 16 == 0, "a copy is not aligned");
    std::fill_n(to, 4, NAN);
    fibers[threadIdx.x].copies.emplace_back(to, from);
}

inline void landed() {
    for (auto [to, from] : fibers[threadIdx.x].copies) std::copy_n(from, 4, to);
    fibers[threadIdx.x].copies.clear();
    __syncthreads();
}

// ---- Arithmetic. A GPU might flush tiny results as x86 does, or by either of two other rules.

enum FlushRule { AS_X86, BEFORE_ROUNDING, AFTER_ROUNDING_TO_DENORMAL };  // the build defines FLUSH_RULE as one

inline float by_flush_rule(float on_x86, float a, float b, float c) {
    if (FLUSH_RULE == AS_X86 || !(std::fabs(on_x86) <= 0x1p-126f)) return on_x86;
    const double exact = std::fma(double(a), double(b), double(c));
    const double least = FLUSH_RULE == BEFORE_ROUNDING ? 0x1p-126 : 0x1p-126 - 0x1p-150;
    return std::copysign(std::fabs(exact) < least ? 0.0f : 0x1p-126f, on_x86);
}
inline float __fmul_rn(float a, float b) { return by_flush_rule(a * b, a, b, 0); }
inline float __fmaf_rn(float a, float b, float c) { return by_flush_rule(std::fma(a, b, c), a, b, c); }

inline float __uint_as_float(unsigned x) { float f; std::memcpy(&f, &x, 4); return f; }
inline unsigned __float_as_uint(float f) { unsigned x; std::memcpy(&x, &f, 4); return x; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned long long __brevll(unsigned long long x) {
    unsigned long long result = 0;
    for (int i = 0; i < 64; i++) result |= (x >> i & 1) << (63 - i);
    return result;
}

// ---- Time. A look at the clock takes 0.15 s, so a launch of a second ends after seven batches, on any machine.

inline long long nanoseconds() { static long long now; return now += 150'000'000; }
inline long long clock64() { return __builtin_ia32_rdtsc(); }
inline void prefetch(const float*) {}
