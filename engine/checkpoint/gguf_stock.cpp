#include "engine/checkpoint/gguf_stock.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/checkpoint/zero_fill.h"
#include "engine/gguf/gguf_file.h"
#include "engine/gguf/model_config.h"
#include "engine/gguf/tensor_places.h"
#include "engine/support/wording.h"
#include "kernels/ggml_blocks.h"

namespace kvscope {
namespace {

using TensorShape = std::vector<int64_t>;

constexpr std::string_view convertAdvice = "Convert the model again with a recent llama.cpp.";

// The converter drops some dimensions of size 1.
TensorShape withoutOnes(TensorShape shape) {
    std::erase(shape, 1);
    return shape;
}

int64_t valueCountOf(std::span<const int64_t> shape) {
    return std::ranges::fold_left(shape, int64_t{1}, std::multiplies());
}

bool takesHalf(const TensorPlace& place) {
    return place.change == TensorPlace::Change::FirstOfGroups || place.change == TensorPlace::Change::SecondOfGroups;
}

// Its `rows` among the stored ones, which are twice as many.
HostMatrix halfOf(const HostMatrix& stored, const TensorPlace& place, int rows) {
    const int size = rows / place.groups;
    const int first = place.change == TensorPlace::Change::SecondOfGroups ? size : 0;
    if (place.groups == 1) return stored.slice(first, rows);
    std::vector<int32_t> order(rows);
    for (int row = 0; row < rows; ++row) order[row] = row / size * 2 * size + first + row % size;
    return stored.pickRows(order);
}

HostMatrix rowsOf(GgufTensorType type, const std::byte* data, int rows, int columns) {
    if (const std::optional<Scalar> scalar = type.scalar()) return HostMatrix(HostTensor{data, *scalar, rows, columns});
    const size_t rowBytes = static_cast<size_t>(columns) / type.blockValues() * type.blockBytes();
    return HostMatrix::ofGgmlBlocks(data, static_cast<GgmlType>(type.number), rows, columns, rowBytes);
}

class GgufStock final : public TensorStock {
public:
    explicit GgufStock(const std::filesystem::path& path) : m_file(path) { requireRunnable(m_file.header()); }

    bool has(const std::string& name) const override { return placeOf(m_file.header(), name).has_value(); }

    HostMatrix takeMatrix(const std::string& name, int outputs, int inputs) override {
        const TensorPlace place = requiredPlaceOf(name);
        const HostMatrix stored = take(place, {outputs, inputs}, inputs);
        return takesHalf(place) ? halfOf(stored, place, outputs) : stored;
    }

    // No name of stacked experts has a place.
    std::vector<HostMatrix> takeMatrices(const std::string& name, int, int, int, Stacking) override {
        refuseMissing(name);
    }

    std::vector<float> takeValues(const std::string& name, const TensorShape& shape) override {
        const TensorPlace place = requiredPlaceOf(name);
        if (takesHalf(place)) refuseMissing(name);  // the converter fuses only matrices
        const auto columns = static_cast<int>(m_file.tensors().at(place.name).shape.back());
        std::vector<float> values = take(place, shape, columns).values();
        if (place.change == TensorPlace::Change::NegatedPower) {
            for (float& value : values) value = std::log(-value);
        }
        return values;
    }

    std::optional<std::vector<float>> takeScale(const std::string& /*name*/) override { return {}; }

    // All that a file holds in vain are the weights of K and V in layers that read another's cache.
    void discard(std::string_view prefix) override {
        for (const char* ending : {"proj.weight", "norm.weight"}) {
            if (const auto place = placeOf(m_file.header(), std::string(prefix) + ending)) m_taken.insert(place->name);
        }
    }

    std::string finish() override {
        const int layers = layerCountOf(m_file.metadata());
        const int blocks = m_file.metadata().whole(std::format("{}.block_count", architectureOf(m_file.metadata())));
        std::string warning;
        for (const auto& [name, tensor] : m_file.tensors()) {
            const int block = name.starts_with("blk.") ? std::atoi(name.substr(4, 5).c_str()) : 0;
            if ((block >= layers && block < blocks) || name == "rope_freqs.weight") continue;
            if (!m_taken.contains(name))
                refuse(name,
                       "has no place in the model that the metadata describes; ignoring it would change the result");
            const bool ofVocabulary = name.ends_with("token_embd.weight") || name == "output.weight";
            const std::string found = checkForZeroFill(name, storedOf(tensor), ofVocabulary, tensor.file);
            if (warning.empty()) warning = found;
        }
        return warning;
    }

    std::string settings() const override {
        return {reinterpret_cast<const char*>(m_file.headerBytes().data()), m_file.headerBytes().size()};
    }

    std::map<std::string, StoredTensor> stored() const override {
        std::map<std::string, StoredTensor> tensors;
        for (const auto& [name, tensor] : m_file.tensors()) tensors.emplace(name, storedOf(tensor));
        return tensors;
    }

private:
    static StoredTensor storedOf(const GgufTensor& tensor) {
        return {tensor.type.name(), tensor.shape, {tensor.data, tensor.bytes}};
    }

    [[noreturn]] void refuseMissing(const std::string& name) const {
        throw InputError("{} lacks the tensor that transformers calls {}. {}", m_file.metadata().source(), name,
                         convertAdvice);
    }

    [[noreturn]] void refuse(const std::string& storedName, std::string_view fault) const {
        throw InputError("The tensor {:.80} in {} {}. {}", storedName, m_file.tensors().at(storedName).file.string(),
                         fault, convertAdvice);
    }

    TensorPlace requiredPlaceOf(const std::string& name) const {
        std::optional<TensorPlace> place = placeOf(m_file.header(), name);
        if (!place) refuseMissing(name);
        return std::move(*place);
    }

    // The stored rows that hold a tensor of this shape: those of one expert, and twice as many if it is half of them.
    HostMatrix take(const TensorPlace& place, TensorShape shape, int columns) {
        const GgufTensor& tensor = m_file.tensors().at(place.name);
        if (takesHalf(place)) shape.front() *= 2;
        const int64_t count = valueCountOf(shape);
        const int experts = place.expert < 0 ? 1 : expertCount();
        shape.insert(shape.begin(), experts);
        if (withoutOnes(shape) != withoutOnes(tensor.shape) || count % columns != 0 ||
            columns % tensor.type.blockValues() != 0) {
            refuse(place.name, std::format("has the shape [{}], but the metadata calls for [{}]",
                                           joined(tensor.shape, ", "), joined(withoutOnes(shape), ", ")));
        }
        m_taken.insert(place.name);
        const std::byte* data = tensor.data + tensor.bytes / experts * std::max(place.expert, 0);
        return rowsOf(tensor.type, data, static_cast<int>(count / columns), columns);
    }

    int expertCount() const {
        return m_file.metadata().whole(std::format("{}.expert_count", architectureOf(m_file.metadata())));
    }

    GgufFile m_file;
    std::set<std::string> m_taken;
};

}  // namespace

std::unique_ptr<TensorStock> openGgufStock(const std::filesystem::path& file) {
    return std::make_unique<GgufStock>(file);
}

std::vector<float> valuesOfVector(const GgufTensor& tensor) {
    return rowsOf(tensor.type, tensor.data, 1, static_cast<int>(tensor.shape.back())).values();
}

}  // namespace kvscope
