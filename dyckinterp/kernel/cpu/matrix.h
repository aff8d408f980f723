// Matrices and their products. Every element of a product is one chain of fused multiply-adds in
// index order, so the bits do not depend on the tile that a back end picks.

struct Matrix {
    float* data;
    int64_t stride;

    INLINE float* operator[](int64_t row) const { return data + row * stride; }
    INLINE Matrix from_column(int column) const { return {data + column, stride}; }
};

// Owns the working memory of one job, so that a step allocates nothing.
class Arena {
    std::vector<std::unique_ptr<float[]>> blocks;

public:
    Matrix matrix(int64_t rows, int64_t cols) {
        // Wide rows get an odd number of cache lines, or a column would map to few cache sets.
        const int64_t stride = cols > 4 * LANES && cols % (2 * LANES) == 0 ? cols + LANES : cols;
        blocks.emplace_back(new float[rows * stride + LANES - 1]);
        const uintptr_t address = reinterpret_cast<uintptr_t>(blocks.back().get());
        return {blocks.back().get() + (-address % 64) / sizeof(float), stride};
    }
};

INLINE void add(float* to, Vec a) { store(to, load(to) + a); }

inline void clear(Matrix m, int rows, int cols) {
    for (int r = 0; r < rows; r++)
        for (int c = 0; c < cols; c += LANES) store(m[r] + c, splat(0));
}

INLINE float dot(const float* a, const float* b, int size) {
    Vec total = load(a) * load(b);
    for (int c = LANES; c < size; c += LANES) total = fma(load(a + c), load(b + c), total);
    return sum(total);
}

// QUICK takes the hardware's multiply-add, which is right unless it flushes: see underflow.h.
template <bool QUICK, int ROWS, int VECTORS, class A, class B>
INLINE void accumulate(Vec (&total)[ROWS][VECTORS], int row, int col, int depth, A a, B b) {
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++) total[r][v] = splat(0);
    if (depth < 1) __builtin_unreachable();
    _Pragma("GCC unroll TILE_UNROLL") for (int64_t k = 0; k < depth; k++) {
        Vec right[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) right[v] = load(b(k) + col + v * LANES);
        UNROLL for (int r = 0; r < ROWS; r++) {
            const Vec left = splat(a(int64_t(row) + r, k));
            UNROLL for (int v = 0; v < VECTORS; v++)
                total[r][v] = QUICK ? hardware_fma(left, right[v], total[r][v]) : fma(left, right[v], total[r][v]);
        }
    }
}

template <int ROWS, int VECTORS, class A, class B, class Out>
INLINE void tile(int row, int col, int depth, A a, B b, Out out) {
    Vec total[ROWS][VECTORS];
    forget_flushes();
    accumulate<true>(total, row, col, depth, a, b);
    if constexpr (FLUSHES_BEFORE_ROUNDING)
        if (has_flushed(total)) accumulate<false>(total, row, col, depth, a, b);
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++)
        out(row + r, col + v * LANES, total[r][v]);
}

template <int VECTORS, class A, class B, class Out>
__attribute__((noinline, flatten)) void panel(int rows, int col, int depth, A a, B b, Out out) {
    constexpr int ROWS = VECTORS == TILE_VECTORS ? TILE_ROWS : THIN_TILE_ROWS;
    int row = 0;
    // Eight rows left are better cut as 4 + 4 than as 6 + 2.
    for (; rows - row >= ROWS && (ROWS != 6 || rows - row != 8); row += ROWS)
        tile<ROWS, VECTORS>(row, col, depth, a, b, out);
    for (; rows - row >= 4; row += 4) tile<4, VECTORS>(row, col, depth, a, b, out);
    for (; rows - row >= 2; row += 2) tile<2, VECTORS>(row, col, depth, a, b, out);
    if (row < rows) tile<1, VECTORS>(row, col, depth, a, b, out);
}

// Calls out(row, col, Vec) with the sum over k of a(row, k) * b(k)[col : col + LANES].
template <class A, class B, class Out>
INLINE void product(int rows, int cols, int depth, A a, B b, Out out) {
    int col = 0;
    for (; cols - col >= TILE_VECTORS * LANES; col += TILE_VECTORS * LANES)
        panel<TILE_VECTORS>(rows, col, depth, a, b, out);
    if constexpr (TILE_VECTORS > 1) {
        for (; cols - col >= 2 * LANES; col += 2 * LANES) panel<2>(rows, col, depth, a, b, out);
        if (col < cols) panel<1>(rows, col, depth, a, b, out);
    }
}

// The operands of `product`: two ways to read its left factor, one for the right, two to write.
struct Plain {
    Matrix m;
    INLINE float operator()(int64_t row, int64_t k) const { return m[row][k]; }
};
struct Transposed {
    Matrix m;
    INLINE float operator()(int64_t row, int64_t k) const { return m[k][row]; }
};
struct RowsOf {
    Matrix m;
    INLINE float* operator()(int64_t k) const { return m[k]; }
};
struct StoreIn {
    Matrix m;
    INLINE void operator()(int row, int col, Vec a) const { store(m[row] + col, a); }
};
struct AddTo {
    Matrix m;
    INLINE void operator()(int row, int col, Vec a) const { add(m[row] + col, a); }
};

// The rows of a matrix along one string's path, in any of those roles.
struct Along {
    Matrix m;
    const int* path;
    INLINE float* operator()(int64_t k) const { return m[path[k]]; }
    INLINE float operator()(int64_t row, int64_t k) const { return m[path[row]][k]; }
    INLINE void operator()(int row, int col, Vec a) const { add(m[path[row]] + col, a); }
};
struct TransposedAlong {
    Matrix m;
    const int* path;
    INLINE float operator()(int64_t row, int64_t k) const { return m[path[k]][row]; }
};

// Calls out(col, 0, Vec) with column col of up to LANES rows. Spare lanes repeat the last row.
template <class From, class Out>
__attribute__((flatten)) inline void rows_to_lanes(int rows, int cols, From from, Out out) {
    for (int col = 0; col < cols; col += LANES) {
        Vec block[LANES];
        UNROLL for (int i = 0; i < LANES; i++) block[i] = load(from(i < rows ? i : rows - 1) + col);
        transpose(block);
        UNROLL for (int i = 0; i < LANES; i++) out(col + i, 0, block[i]);
    }
}

// The inverse: `from` is [cols, LANES].
template <class Out>
__attribute__((flatten)) inline void lanes_to_rows(int rows, int cols, Matrix from, Out out) {
    for (int col = 0; col < cols; col += LANES) {
        Vec block[LANES];
        UNROLL for (int i = 0; i < LANES; i++) block[i] = load(from[col + i]);
        transpose(block);
        UNROLL for (int i = 0; i < LANES; i++) if (i < rows) out(i, col, block[i]);
    }
}

// A right factor that is used many times, copied so that each panel of a product is contiguous.
class Panels {
    static constexpr int WIDTH = TILE_VECTORS * LANES;
    static constexpr int BAND = 48;  // rows that go through every panel while they are in cache
    float* data;
    int depth = 0, cols = 0;

    INLINE float* at(int k, int col) const {
        return data + (int64_t(col / WIDTH) * depth + k) * WIDTH + col % WIDTH;
    }

public:
    // With room for a matrix of this shape, or its transpose.
    Panels(int rows, int columns, Arena& arena) : data(arena.matrix(rows + WIDTH, columns + WIDTH).data) {}

    void copy(Matrix from, int rows, int columns) {
        depth = rows, cols = columns;
        for (int k = 0; k < depth; k++)
            for (int c = 0; c < cols; c += LANES) store(at(k, c), load(from[k] + c));
    }

    void copy_transposed(Matrix from, int rows, int columns) {
        depth = columns, cols = rows;
        for (int r = 0; r < rows; r += LANES)
            rows_to_lanes(LANES, columns, RowsOf{{from[r], from.stride}}, StoreIn{{at(0, r), WIDTH}});
    }

    // out gets rows `first` to `end` of x times this.
    template <class Out>
    void times(Matrix x, int first, int end, Out out) const {
        for (int row = first; row < end; row += BAND)
            for (int col = 0; col < cols; col += WIDTH)
                product(std::min(BAND, end - row), std::min(WIDTH, cols - col), depth, Plain{{x[row], x.stride}},
                        RowsOf{{at(0, col), WIDTH}}, [=](int r, int c, Vec a) { out(row + r, col + c, a); });
    }
};
