#include "engine/checkpoint/scaled_copy.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/checkpoint/quantization_config.h"
#include "engine/checkpoint/scale_audit.h"
#include "engine/checkpoint/scale_names.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/checkpoint/weight_index.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

using NamedTensors = std::map<std::string, StoredTensor>;

fs::path resolvedFolder(const fs::path& folder) {
    std::error_code unreadable;
    const fs::path resolved = fs::weakly_canonical(fs::absolute(folder), unreadable);
    if (unreadable)
        throw InputError("Cannot write {}: {}. Choose another path.", folder.string(), unreadable.message());
    return resolved.has_filename() ? resolved : resolved.parent_path();
}

bool isAttentionScale(const std::string& tensor) {
    const auto endsName = [&](const char* name) { return tensor.ends_with(std::format("self_attn.{}", name)); };
    return namesCacheScale(tensor) || std::ranges::any_of(queryScaleNames, endsName) ||
           std::ranges::any_of(unreadScaleNames, endsName);
}

NamedTensors scaleTensors(std::span<const GivenScales> scales, std::string_view root) {
    NamedTensors tensors;
    for (const auto& [layer, given] : std::views::enumerate(scales)) {
        const auto add = [&](char letter, const std::vector<float>& values) {
            tensors[std::format("{}layers.{}.self_attn.{}_scale", root, layer, letter)] = {
                "F32", {std::ssize(values)}, std::as_bytes(std::span(values))};
        };
        if (given.sides[Keys].empty()) continue;
        add('k', given.sides[Keys]);
        add('v', given.sides[Values]);
        add('q', given.queries);
    }
    return tensors;
}

// Loaders read every tensor of every shard, so a shard that holds old scales is copied without them.
void addWeights(const fs::path& folder, const fs::path& model, std::span<const GivenScales> scales) {
    nlohmann::json index{{"metadata", {{"total_size", 0}}}};
    size_t bytes = 0;
    const auto list = [&](const NamedTensors& tensors, const std::string& file) {
        for (const auto& [name, tensor] : tensors) {
            index["weight_map"][name] = file;
            bytes += tensor.bytes.size();
        }
    };
    const std::vector<SafetensorsFile> shards = openWeightFiles(model);
    for (const auto& [number, shard] : std::views::enumerate(shards)) {
        const std::string file = std::format("model-{:05}-of-{:05}.safetensors", number + 1, shards.size());
        NamedTensors kept = shard.tensors();
        if (std::erase_if(kept, [](const auto& entry) { return isAttentionScale(entry.first); }) == 0) {
            fs::create_symlink(fs::canonical(shard.path()), folder / file);
        } else if (!kept.empty()) {
            writeSafetensors(folder / file, kept);
        }
        list(kept, file);
    }
    const NamedTensors added = scaleTensors(scales, index["weight_map"].contains("norm.weight") ? "" : "model.");
    writeSafetensors(folder / cacheScalesFile, added);
    list(added, cacheScalesFile);
    index["metadata"]["total_size"] = bytes;
    writeFile(folder / weightIndexFile, index.dump(2) + "\n");
}

// Throws InputError for packed weights beside which KVScope cannot declare scales.
WeightQuantization::Method packingBesideScales(const fs::path& model) {
    using enum WeightQuantization::Method;
    const ConfigFields config(model / "config.json");
    const WeightQuantization weights = readWeightQuantization(config);
    if (weights.method == None) return None;
    if (config.has("quantization_config") && (weights.method == CompressedTensors || weights.method == Fp8))
        return weights.method;
    throw InputError(
        "KVScope cannot declare KV scales beside this model's {} weights. Use its unquantized, FP8 or "
        "compressed-tensors checkpoint.",
        weights.name);
}

// vLLM makes the parameters that take the scales only under a quantization_config.
void addConfig(const fs::path& folder, const fs::path& model) {
    nlohmann::json config = readJsonFile(model / "config.json");
    const WeightQuantization::Method packing = packingBesideScales(model);
    for (const char* key : {"compression_config", "quantization"}) config.erase(key);
    nlohmann::json& quantization = config["quantization_config"];
    if (packing == WeightQuantization::Method::None) {
        quantization = {{"quant_method", "compressed-tensors"},
                        {"quantization_status", "frozen"},
                        {"format", "dense"},
                        {"config_groups", nlohmann::json::object()},
                        {"ignore", nlohmann::json::array()}};
    }
    // The method fp8 always has them.
    if (packing != WeightQuantization::Method::Fp8) {
        quantization["kv_cache_scheme"] = {
            {"type", "float"}, {"num_bits", 8}, {"strategy", "tensor"}, {"symmetric", true}, {"dynamic", false}};
    }
    writeFile(folder / "config.json", config.dump(2) + "\n");
}

// Copied and not linked, so that editing one leaves the original alone.
void addTokenizerFiles(const fs::path& folder, const fs::path& model) {
    constexpr std::array starts{"tokenizer", "generation_config.", "special_tokens_map.", "added_tokens.", "vocab.",
                                "merges.",   "chat_template."};
    for (const fs::path& file : fs::directory_iterator(model)) {
        const auto startsName = [&](const char* start) { return file.filename().string().starts_with(start); };
        if (fs::is_regular_file(file) && std::ranges::any_of(starts, startsName))
            fs::copy_file(file, folder / file.filename());
    }
}

}  // namespace

void requireRoomForCopy(const fs::path& folder, const fs::path& model) {
    const fs::path target = resolvedFolder(folder);
    const fs::path original = resolvedFolder(model);
    packingBesideScales(model);
    if (std::ranges::mismatch(original, target).in1 == original.end()) {
        throw InputError("{} is the model's own folder or lies in it, and KVScope never writes there. Name a new one.",
                         folder.string());
    }
    std::error_code unreadable;
    if (!fs::exists(target, unreadable)) return requireWritable(target);
    if (!fs::is_directory(target, unreadable) || !fs::is_empty(target, unreadable))
        throw InputError("{} is there already, and writing it would lose what it holds. Name a new folder.",
                         folder.string());
    requireWritable(target.parent_path() / std::format(".kvscope-{}", getpid()));
}

void writeScaledCopy(const fs::path& folder, const fs::path& model, std::span<const GivenScales> scales) {
    requireRoomForCopy(folder, model);
    const fs::path target = resolvedFolder(folder);
    const fs::path draft = target.parent_path() / std::format(".kvscope-{}.tmp.d", getpid());
    fs::create_directory(draft);
    try {
        addWeights(draft, model, scales);
        addConfig(draft, model);
        addTokenizerFiles(draft, model);
        fs::rename(draft, target);
    } catch (const std::exception&) {
        std::error_code absent;
        fs::remove_all(draft, absent);
        throw;
    }
}

}  // namespace kvscope
