// Where each parameter lies in the flat array. `kernel/packing.py` writes the same order.
#pragma once

#include "job.h"

namespace dyck {

// A row-major matrix in the flat array. Adam's moments use the same offsets.
struct Block {
    int64_t offset;
    int rows, cols, stride;

    Block first_rows(int count) const { return {offset, count, cols, stride}; }
    Block columns(int first, int count) const { return {offset + first, rows, count, stride}; }
};

struct Norm { Block gain, bias; };
struct Affine { Block matrix, bias; };

struct Unembedding {
    Block matrix;               // [logit, width]
    std::optional<Block> bias;  // padded to whole vectors with zeros
};

struct MlpLayout {
    Norm ln2;
    Affine up, down;
};

struct LayerLayout {
    Norm ln1;
    Affine qkv;  // [width, (q k v) head padded_head]
    Affine out;  // [head padded_head, width]
    std::optional<MlpLayout> mlp;
};

// Hands out blocks, one after another.
struct Blocks {
    int64_t size = 0;
    int64_t frozen_from = 0, frozen_to = 0;  // the parameters that are not trained

    Block next(int rows, int cols) {
        const Block block{size, rows, cols, cols};
        size += int64_t(rows) * cols;
        return block;
    }
    Affine affine(int in, int out) { return {next(in, out), next(1, out)}; }
};

struct Layout : Blocks {
    Block embedding;  // a row per token, then a row per position
    std::vector<LayerLayout> layers;
    Norm ln_final;
    Unembedding unembedding;

    explicit Layout(const Shape& shape) {
        const int width = shape.width, inner = shape.inner();
        embedding = next(shape.vocabulary + shape.context, width);
        if (shape.frozen_positions) frozen_from = shape.vocabulary * width, frozen_to = size;
        for (int layer = 0; layer < shape.layers; layer++) {
            layers.push_back({norm(width), affine(width, 3 * inner), affine(inner, width), std::nullopt});
            if (!shape.attention_only)
                layers.back().mlp = MlpLayout{norm(width), affine(width, 4 * width), affine(4 * width, width)};
        }
        ln_final = norm(width);
        unembedding = {next(shape.vocabulary, width), std::nullopt};
    }

private:
    Norm norm(int width) { return {next(1, width), next(1, width)}; }
};

// The columns of each are torch's gates: input, forget, cell, output.
struct LstmLayerLayout { Affine input, recurrent; };

struct LstmLayout : Blocks {
    Block embedding;
    std::vector<LstmLayerLayout> layers;
    Unembedding unembedding;

    explicit LstmLayout(const Shape& shape) {
        const int hidden = shape.hidden;
        embedding = next(shape.vocabulary, shape.width);
        for (int layer = 0; layer < shape.layers; layer++)
            layers.push_back({affine(layer ? hidden : shape.width, 4 * hidden), affine(hidden, 4 * hidden)});
        const int logits = shape.unembeds_answers_alone() ? shape.answers : shape.vocabulary;
        unembedding = {next(logits, hidden), next(1, whole_vectors(logits))};
    }
};

}  // namespace dyck
