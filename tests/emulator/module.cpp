// One CUDA source file as a library that driver.cpp can load. The build defines SOURCE and its entry point, ENTRY.
#include "threads.h"
#include SOURCE

template <class Argument>
static void call(void (*entry)(Argument*), void* argument) { entry(static_cast<Argument*>(argument)); }

extern "C" __attribute__((visibility("default"))) void emulate(void* argument, int blocks, int threads, int shared_bytes) {
    require(threads <= THREADS && (shared_bytes == 0 || shared_bytes == 4 * STAGE_FLOATS), "the launch does not fit the build");
    static void* given;
    given = argument;
    thread_body = [] { call(ENTRY, given); };
    const bool is_probe = shared_bytes == 0;
    if (is_probe || !setting_is("EMULATED_FAULT", "keeps denormals")) _mm_setcsr(_mm_getcsr() | 0x8040);  // as --ftz=true
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        const bool is_faulty = blockIdx.x == 2 && setting_is("EMULATED_FAULT", "the third block rounds down");
        _MM_SET_ROUNDING_MODE(is_faulty ? _MM_ROUND_DOWN : _MM_ROUND_NEAREST);
        std::fill_n(STAGE, STAGE_FLOATS, NAN);
        run_block(threads);
    }
}
