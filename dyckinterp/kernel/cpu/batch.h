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
    int length;     // START and END included
    uint64_t key;   // sorts strings with a common prefix next to each other
};

inline String read_string(const uint8_t* tokens, int64_t index) {
    String string{tokens + index * CONTEXT, index, 1, 0};
    for (; string.tokens[string.length] != END; string.length++)
        string.key |= uint64_t(string.tokens[string.length] == CLOSE) << (64 - string.length);
    string.key |= uint64_t(++string.length);
    return string;
}

inline void sort_strings(const uint8_t* tokens, int64_t first, int64_t count, String* sorted) {
    for (int64_t i = 0; i < count; i++) sorted[i] = read_string(tokens, first + i);
    std::sort(sorted, sorted + count, [](const String& a, const String& b) {
        return a.key != b.key ? a.key < b.key : a.index < b.index;
    });
}

// One kind of row: how many there are, and which one each string has at each position.
struct Rows {
    static constexpr int MOST_STRINGS = 16;
    int count;
    int path[MOST_STRINGS][CONTEXT];
};

struct Batch {
    static constexpr int MOST_CELLS = VOCABULARY * CONTEXT;

    const String* strings;
    int size;
    Rows cells, nodes;
    int shared[Rows::MOST_STRINGS];  // leading positions whose nodes belong to an earlier string
    int cell_token[MOST_CELLS], cell_position[MOST_CELLS];

    void pack(const String* sorted, int count) {
        strings = sorted;
        size = count;
        cells.count = nodes.count = 0;
        int cell_of[CONTEXT][VOCABULARY];
        std::memset(cell_of, -1, sizeof cell_of);
        for (int s = 0; s < size; s++) {
            const uint8_t* tokens = strings[s].tokens;
            int same = 0;  // END is never shared, so every string owns at least one node
            while (s > 0 && tokens[same] != END && tokens[same] == strings[s - 1].tokens[same]) same++;
            shared[s] = same;
            for (int position = 0; position < strings[s].length; position++) {
                nodes.path[s][position] = position < same ? nodes.path[s - 1][position] : nodes.count++;
                int& cell = cell_of[position][tokens[position]];
                if (cell < 0) {
                    cell = cells.count++;
                    cell_token[cell] = tokens[position];
                    cell_position[cell] = position;
                }
                cells.path[s][position] = cell;
            }
        }
    }
};

// The trie for an LSTM, which takes one position at a time: the nodes of a position lie together.
struct Levels {
    static constexpr int MOST_NODES = Rows::MOST_STRINGS * CONTEXT;

    int first[CONTEXT + 1];  // each position's first node, and then their count
    int token[MOST_NODES], parent[MOST_NODES];
    int answer[Rows::MOST_STRINGS];  // the node at which each string is read

    int count() const { return first[CONTEXT]; }

    // `root` is the row that holds the state before START.
    void pack(const String* sorted, int strings, bool padded, int root) {
        std::fill(answer, answer + strings, root);
        int nodes = 0;
        for (int position = 0; position < CONTEXT; position++) {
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
        first[CONTEXT] = nodes;
    }
};

}  // namespace dyck
