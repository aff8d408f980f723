// The batch as the CPU kernel packs it (see its batch.h): a node for each distinct prefix, and a cell for each
// distinct token and position. The rows must come in the same order here, since gradients are summed over them.
//
// A string is given as its sort key: its brackets from the top bit down, 1 for `)`, and its length in the lowest six.
#pragma once

static_assert(BATCH <= 16, "`users` has 16 bits, and the CPU kernel cuts a larger batch into parts");

// One kind of row. `path` gives the row that each string has at each position.
struct Rows {
    int count;
    short path[BATCH][CONTEXT];
    unsigned short users[ROWS];  // a bit for each string that passes through the row
    unsigned char position[ROWS];

    INLINE int owner(int row) const { return __ffs(users[row]) - 1; }
};

struct Batch {
    u64 drawn[BATCH];  // as given, and then sorted into `key` and `label`
    int drawn_label[BATCH];
    u64 key[BATCH];
    int label[BATCH], length[BATCH];
    int shared[BATCH];  // leading positions whose nodes belong to an earlier string
    u64 fresh[BATCH];   // a bit for each position whose cell no earlier string has
    Rows cells, nodes;
};
__shared__ Batch batch;

// Visits the strings that pass through a row, in order.
#define EACH_USER(s, rows, row) \
    for (int left = (rows).users[row], s = __ffs(left) - 1; left; left &= left - 1, s = __ffs(left) - 1)

INLINE int token(int s, int position) {
    const int end = batch.length[s] - 1;
    if (position == 0) return START;
    if (position >= end) return position == end ? END : PAD;
    return OPEN + int(batch.key[s] >> (64 - position) & 1);
}

INLINE void sort_string(int s) {
    int rank = 0;
    for (int t = 0; t < BATCH; t++)
        rank += batch.drawn[t] < batch.drawn[s] || (batch.drawn[t] == batch.drawn[s] && t < s);
    batch.key[rank] = batch.drawn[s];
    batch.length[rank] = batch.drawn[s] & 63;
    batch.label[rank] = batch.drawn_label[s];
}

INLINE void compare_with_earlier_strings(int s) {
    u64 opens = 0, closes = 0, ends = 0, fresh = 0;  // a bit for each position at which that token has been seen
    for (int t = 0; t <= s; t++) {
        const u64 end = 1ull << (batch.length[t] - 1), brackets = end - 2;
        const u64 close = __brevll(batch.key[t]) << 1 & brackets, open = brackets & ~close;
        fresh = (open & ~opens) | (close & ~closes) | (end & ~ends) | u64(t == 0);
        opens |= open;
        closes |= close;
        ends |= end;
    }
    batch.fresh[s] = fresh;
    batch.shared[s] = 0;
    if (s == 0) return;
    const int before_an_end = min(batch.length[s], batch.length[s - 1]) - 1;
    batch.shared[s] = min(__clzll(batch.key[s] ^ batch.key[s - 1]) + 1, before_an_end);
}

INLINE void find_cell(int s, int position) {
    int users = 0, cell = 0, count = 0;
    for (int t = 0; t < BATCH; t++) {
        if (token(t, position) == token(s, position)) {
            if (!users) cell = count + __popcll(batch.fresh[t] & ((1ull << position) - 1));
            users |= 1 << t;
        }
        count += __popcll(batch.fresh[t]);
    }
    batch.cells.path[s][position] = cell;
    if (__ffs(users) - 1 != s) return;
    batch.cells.position[cell] = position;
    batch.cells.users[cell] = users;
    if (position == 0) batch.cells.count = count;
}

INLINE void find_node(int s, int position) {
    int owner = s, users = 0, node = 0, count = 0;
    while (batch.shared[owner] > position) owner--;
    for (int t = 0; t < BATCH; t++) {
        if (t == owner) node = count + position - batch.shared[t];
        if (t == owner || (t > owner && batch.shared[t] > position && users >> (t - 1) & 1)) users |= 1 << t;
        count += batch.length[t] - batch.shared[t];
    }
    batch.nodes.path[s][position] = node;
    if (owner != s) return;
    batch.nodes.position[node] = position;
    batch.nodes.users[node] = users;
    if (position == 0) batch.nodes.count = count;
}

// Fills in the batch from `drawn` and `drawn_label`.
PHASE void pack() {
    EACH(s, BATCH) sort_string(s);
    __syncthreads();
    EACH(s, BATCH) compare_with_earlier_strings(s);
    __syncthreads();
    EACH(i, ROWS) {
        const int s = i / CONTEXT, position = i % CONTEXT;
        if (position >= batch.length[s]) continue;
        find_cell(s, position);
        find_node(s, position);
    }
    __syncthreads();
}
