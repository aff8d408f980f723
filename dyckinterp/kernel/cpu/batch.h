// Packs strings so that no activation is computed twice.
//
// Attention is causal, so what a layer computes at a position depends on the prefix alone. A batch
// is therefore stored as a trie with one row, a *node*, per distinct prefix. Before the first layer
// an activation depends on even less, the token and its position: one row, a *cell*, per such pair.
#pragma once

#include "job.h"

namespace dyck {

struct String {
    const uint8_t* tokens;
    int64_t index;  // in the caller's order
    int length;     // the positions in use, START and END included
    int label;      // as `Job` has it, or 0 where the string is only scored
    uint64_t key;   // sorts strings with a common prefix next to each other. It is 0 where strings do not fit

    int token_after(int position) const { return position + 1 < length ? tokens[position + 1] : label; }
};

// A string of two symbols fits in a key, as the CUDA kernel has it. The order of strings is the order of sums.
inline bool fits_a_key(const Shape& shape) { return shape.vocabulary <= FIRST_SYMBOL + 2 && shape.context <= 56; }

inline String read_string(const Job& job, int64_t index) {
    String string{job.tokens + index * job.shape.context, index, 1, job.action == TRAIN ? job.labels[index] : 0, 0};
    if (job.reads_every_position()) {
        string.length = int(job.lengths[index]);
        return string;
    }
    while (string.tokens[string.length++] != END) {}
    if (fits_a_key(job.shape)) {
        for (int position = 1; position < string.length - 1; position++)
            string.key |= uint64_t(string.tokens[position] - FIRST_SYMBOL) << (64 - position);
        string.key |= uint64_t(string.length);
    }
    return string;
}

inline void sort_strings(const Job& job, int64_t first, int64_t count, String* sorted) {
    for (int64_t i = 0; i < count; i++) sorted[i] = read_string(job, first + i);
    std::sort(sorted, sorted + count, [](const String& a, const String& b) {
        if (a.key != b.key) return a.key < b.key;
        const int order = std::memcmp(a.tokens, b.tokens, std::min(a.length, b.length));
        if (order) return order < 0;
        return a.length != b.length ? a.length < b.length : a.index < b.index;
    });
}

// One kind of row: how many there are, and which one each string has at each position.
struct Rows {
    static constexpr int MOST_STRINGS = 16;
    int count;
    int path[MOST_STRINGS][MOST_CONTEXT];
};

struct Batch {
    static constexpr int MOST_CELLS = Rows::MOST_STRINGS * MOST_CONTEXT;

    const String* strings;
    int size;
    Rows cells, nodes;
    int shared[Rows::MOST_STRINGS];  // leading positions whose nodes belong to an earlier string
    int cell_token[MOST_CELLS], cell_position[MOST_CELLS];
    int vocabulary;
    int own;  // the last positions of a string that it never shares: END, where it is read only there
    std::vector<int> cell_of;  // [position, token]. It is all -1 between calls

    explicit Batch(const Job& job)
        : vocabulary(job.shape.vocabulary), own(job.reads_every_position() ? 0 : 1),
          cell_of(job.shape.context * vocabulary, -1) {}

    void pack(const String* sorted, int count) {
        strings = sorted;
        size = count;
        cells.count = nodes.count = 0;
        for (int s = 0; s < size; s++) {
            const uint8_t* tokens = strings[s].tokens;
            const int most = s > 0 ? std::min(strings[s].length, strings[s - 1].length) - own : 0;
            int same = 0;
            while (same < most && tokens[same] == strings[s - 1].tokens[same]) same++;
            shared[s] = same;
            for (int position = 0; position < strings[s].length; position++) {
                nodes.path[s][position] = position < same ? nodes.path[s - 1][position] : nodes.count++;
                int& cell = cell_of[position * vocabulary + tokens[position]];
                if (cell < 0) {
                    cell = cells.count++;
                    cell_token[cell] = tokens[position];
                    cell_position[cell] = position;
                }
                cells.path[s][position] = cell;
            }
        }
        for (int cell = 0; cell < cells.count; cell++) cell_of[cell_position[cell] * vocabulary + cell_token[cell]] = -1;
    }
};

// The trie for an LSTM, which takes one position at a time: the nodes of a position lie together.
struct Levels {
    static constexpr int MOST_NODES = Rows::MOST_STRINGS * MOST_CONTEXT;

    int context;
    int first[MOST_CONTEXT + 1];  // each position's first node, and then their count
    int token[MOST_NODES], parent[MOST_NODES];
    int answer[Rows::MOST_STRINGS];  // each string's last node

    int count() const { return first[context]; }

    // `root` is the row that holds the state before START.
    void pack(const String* sorted, int strings, bool padded, int root) {
        std::fill(answer, answer + strings, root);
        int nodes = 0;
        for (int position = 0; position < context; position++) {
            first[position] = nodes;
            for (int s = 0; s < strings; s++) {
                if (position >= sorted[s].length && !padded) continue;
                const int next = position < sorted[s].length ? sorted[s].tokens[position] : int(PAD);
                if (nodes == first[position] || parent[nodes - 1] != answer[s] || token[nodes - 1] != next) {
                    token[nodes] = next;
                    parent[nodes++] = answer[s];
                }
                answer[s] = nodes - 1;
            }
        }
        first[context] = nodes;
    }
};

}  // namespace dyck
