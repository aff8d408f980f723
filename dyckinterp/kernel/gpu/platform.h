// What the kernel asks of a GPU beyond plain CUDA. The tests' emulator brings its own version of this file.
#pragma once

#define INLINE __device__ __forceinline__
#define PHASE __device__ __noinline__

// The staging area: shared memory that each phase uses as it likes.
extern __shared__ float4 dynamic_shared[];
#define STAGE reinterpret_cast<float*>(dynamic_shared)

// Starts to copy four floats into the staging area. Nothing may read them before `landed()`.
INLINE void copy_quad(float* to, const float* from) {
#if __CUDA_ARCH__ >= 800
    const unsigned address = unsigned(__cvta_generic_to_shared(to));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(__cvta_generic_to_global(from)));
#else
    *reinterpret_cast<float4*>(to) = *reinterpret_cast<const float4*>(from);
#endif
}

INLINE void landed() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

INLINE void prefetch(const float* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(at))); }

INLINE long long nanoseconds() {
    long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
