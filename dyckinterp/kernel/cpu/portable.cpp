// The portable back end, and the definition of what the others must compute, bit for bit.
#include "batch.h"
#include "layout.h"

namespace dyck::portable {

constexpr int TILE_ROWS = 4, TILE_VECTORS = 1, THIN_TILE_ROWS = 4, TILE_UNROLL = 1;

struct Vec { float lane[LANES]; };

#define EACH_LANE(value) Vec r; for (int i = 0; i < LANES; i++) r.lane[i] = (value); return r
inline Vec load(const float* from) { EACH_LANE(from[i]); }
inline void store(float* to, Vec a) { std::memcpy(to, a.lane, sizeof a.lane); }
inline Vec splat(float x) { EACH_LANE(x); }
inline Vec operator+(Vec a, Vec b) { EACH_LANE(a.lane[i] + b.lane[i]); }
inline Vec operator-(Vec a, Vec b) { EACH_LANE(a.lane[i] - b.lane[i]); }
inline Vec hardware_multiply(Vec a, Vec b) { EACH_LANE(a.lane[i] * b.lane[i]); }
inline Vec operator/(Vec a, Vec b) { EACH_LANE(a.lane[i] / b.lane[i]); }
inline Vec hardware_fma(Vec a, Vec b, Vec c) { EACH_LANE(std::fma(a.lane[i], b.lane[i], c.lane[i])); }
inline Vec sqrt(Vec a) { EACH_LANE(std::sqrt(a.lane[i])); }
// As on x86, a NaN in either argument gives the second.
inline Vec max(Vec a, Vec b) { EACH_LANE(a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]); }
inline Vec min(Vec a, Vec b) { EACH_LANE(a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]); }

// Moves each lane's lowest bits into its exponent field.
inline Vec shift_to_exponent(Vec a) {
    uint32_t bits[LANES];
    std::memcpy(bits, a.lane, sizeof bits);
    for (uint32_t& lane : bits) lane <<= 23;
    std::memcpy(a.lane, bits, sizeof bits);
    return a;
}

inline float sum(Vec a) {
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) a.lane[i] += a.lane[i + half];
    return a.lane[0];
}

inline void transpose(Vec (&m)[LANES]) {
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < i; j++) std::swap(m[i].lane[j], m[j].lane[i]);
}

#include "run.h"

}  // namespace dyck::portable
