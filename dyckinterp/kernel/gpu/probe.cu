// Shows how a GPU flushes at the edge of underflow. Each thread turns a pair of factors into their product, twice.
extern "C" __global__ void probe(float* triples) {
    float* own = triples + 3 * threadIdx.x;  // a, b and a zero that the compiler cannot see
    const float a = own[0], b = own[1];
    own[0] = __fmul_rn(a, b);
    own[1] = __fmaf_rn(a, b, own[2]);
}
