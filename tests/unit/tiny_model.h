#pragma once

#include <deque>
#include <filesystem>
#include <format>
#include <random>

#include "engine/checkpoint/safetensors.h"
#include "engine/support/files.h"
#include "engine/support/wording.h"

namespace kvscope::testing {

constexpr int tinyLayers = 3;
constexpr int tinyKvHeads = 2;
constexpr int tinyHeadDim = 32;
constexpr int tinyVocabulary = 200;

// A Llama with seeded random weights and no tokenizer. `factors` multiply the tensors that they name, or with
// "NAME:ROW" one row.
inline void writeTinyModel(const std::filesystem::path& folder, const std::map<std::string, float>& factors = {}) {
    constexpr int64_t queryHeads = 4;
    constexpr int64_t hidden = queryHeads * tinyHeadDim;
    constexpr int64_t kvWidth = int64_t{tinyKvHeads} * tinyHeadDim;
    constexpr int64_t intermediate = 192;
    std::filesystem::create_directories(folder);
    writeFile(folder / "config.json",
              std::format(R"({{"model_type": "llama", "hidden_size": {}, "intermediate_size": {},
                  "num_hidden_layers": {}, "num_attention_heads": {}, "num_key_value_heads": {}, "vocab_size": {},
                  "max_position_embeddings": 4096, "tie_word_embeddings": true}})",
                          hidden, intermediate, tinyLayers, queryHeads, tinyKvHeads, tinyVocabulary));

    std::mt19937 random(1);
    std::normal_distribution<float> normal(0, 0.1F);
    std::deque<std::vector<float>> storage;
    std::map<std::string, StoredTensor> tensors;
    const auto add = [&](const std::string& name, const std::vector<int64_t>& shape) {
        const bool isNorm = shape.size() == 1;
        auto& values = storage.emplace_back(isNorm ? shape[0] : shape[0] * shape[1]);
        const auto factorOf = [&](const std::string& key) { return factors.contains(key) ? factors.at(key) : 1; };
        for (int64_t row = 0; row * shape.back() < std::ssize(values); ++row) {
            const float factor = factorOf(name) * factorOf(std::format("{}:{}", name, row));
            for (float& value : std::span(values).subspan(row * shape.back(), shape.back()))
                value = factor * (normal(random) + (isNorm ? 1.0F : 0.0F));
        }
        tensors["model." + name + ".weight"] = {"F32", shape, std::as_bytes(std::span(values))};
    };
    add("embed_tokens", {tinyVocabulary, hidden});
    add("norm", {hidden});
    for (int layer = 0; layer < tinyLayers; ++layer) {
        const std::string prefix = std::format("layers.{}.", layer);
        add(prefix + "input_layernorm", {hidden});
        add(prefix + "self_attn.q_proj", {hidden, hidden});
        add(prefix + "self_attn.k_proj", {kvWidth, hidden});
        add(prefix + "self_attn.v_proj", {kvWidth, hidden});
        add(prefix + "self_attn.o_proj", {hidden, hidden});
        add(prefix + "post_attention_layernorm", {hidden});
        add(prefix + "mlp.gate_proj", {intermediate, hidden});
        add(prefix + "mlp.up_proj", {intermediate, hidden});
        add(prefix + "mlp.down_proj", {hidden, intermediate});
    }
    writeSafetensors(folder / "model.safetensors", tensors);
}

inline void writeTokens(const std::filesystem::path& path, int count) {
    std::mt19937 random(2);
    std::vector<int> tokens(count);
    for (int& token : tokens) token = static_cast<int>(random() % tinyVocabulary);
    writeFile(path, std::format("[{}]", joined(tokens, ",")));
}

}  // namespace kvscope::testing
