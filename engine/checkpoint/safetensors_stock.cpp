#include "engine/checkpoint/safetensors_stock.h"

#include <algorithm>
#include <array>
#include <format>

#include "engine/checkpoint/packed_reader.h"
#include "engine/checkpoint/scale_audit.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/checkpoint/zero_fill.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// Tables that are computed afresh.
constexpr auto harmlessSuffixes =
    std::to_array<std::string_view>({"rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached"});

class SafetensorsStock final : public TensorStock {
public:
    explicit SafetensorsStock(const std::filesystem::path& folder)
        : m_configFile(folder / "config.json"),
          m_shelf(folder),
          m_packed(m_shelf, readWeightQuantization(ConfigFields(m_configFile))) {}

    bool has(const std::string& name) const override { return m_shelf.has(name) || m_packed.holds(name); }

    HostMatrix takeMatrix(const std::string& name, int outputs, int inputs) override {
        if (m_packed.holds(name)) return m_packed.take(name, outputs, inputs);
        return HostMatrix(takeFloats(name, {outputs, inputs}));
    }

    std::vector<HostMatrix> takeMatrices(const std::string& name, int count, int outputs, int inputs,
                                         Stacking stacking) override {
        const bool isTransposed = stacking == Stacking::InputsByOutputs;
        // MXFP4 blocks lie along the inputs, however the floats would.
        if (m_packed.holds(name) && !(isTransposed && m_shelf.has(name)))
            return m_packed.takeExperts(name, count, outputs, inputs);
        const int rows = isTransposed ? inputs : outputs;
        const int columns = isTransposed ? outputs : inputs;
        const HostTensor all = takeFloats(name, {count, rows, columns});
        std::vector<HostMatrix> matrices;
        for (HostTensor one{all.data, all.type, rows, columns}; std::ssize(matrices) < count; one.data += one.bytes())
            matrices.push_back(isTransposed ? HostMatrix(one).transposed() : HostMatrix(one));
        return matrices;
    }

    std::vector<float> takeValues(const std::string& name, const std::vector<int64_t>& shape) override {
        if (shape.size() == 2 && m_packed.holds(name))
            return m_packed.take(name, static_cast<int>(shape[0]), static_cast<int>(shape[1])).values();
        return valuesOf(takeFloats(name, shape));
    }

    // A zero point may be stored as an integer or an 8-bit float.
    std::optional<std::vector<float>> takeScale(const std::string& name) override {
        if (!m_shelf.has(name)) return {};
        const TensorShelf::Entry entry = m_shelf.take(name);
        return name.ends_with("zero_point") ? std::vector<float>() : valuesOf(entry.file->floats(name));
    }

    void discard(std::string_view prefix) override { m_shelf.discard(prefix); }

    void allowZeroNorms() override { m_normsMayBeZero = true; }
    bool declaresInputs() const override { return m_packed.declaresInputs(); }

    std::string finish() override {
        const std::string strayScale = refuseLeftovers();
        std::vector notes{checkForZeroFill(m_shelf.taken(), m_normsMayBeZero), strayScale, m_packed.note()};
        std::erase(notes, "");
        return joined(notes, " ");
    }

    std::string settings() const override {
        const MappedFile config(m_configFile);
        return {reinterpret_cast<const char*>(config.bytes().data()), config.bytes().size()};
    }

    std::map<std::string, StoredTensor> stored() const override {
        std::map<std::string, StoredTensor> tensors;
        for (const SafetensorsFile& file : m_shelf.files()) tensors.insert_range(file.tensors());
        return tensors;
    }

private:
    HostTensor takeFloats(const std::string& name, const std::vector<int64_t>& shape) {
        const TensorShelf::Entry entry = m_shelf.take(name);
        const HostTensor tensor = entry.file->floats(name);
        TensorShelf::requireShape(entry, shape);
        return tensor;
    }

    // Engines pass over a KV scale that they cannot place, so that gets a warning, which this returns.
    std::string refuseLeftovers() const {
        std::string warning;
        for (const auto& [name, entry] : m_shelf.unused()) {
            if (namesCacheScale(name)) {
                warning = std::format(
                    "{:.200} looks like a KV scale, but no engine would load it; audit lists all such.", name);
                continue;
            }
            if (m_packed.isIdle(entry)) continue;
            if (std::ranges::any_of(harmlessSuffixes, [&](auto suffix) { return name.ends_with(suffix); })) continue;
            TensorShelf::refuse(entry, "has no place in config.json's model; ignoring it would change the result");
        }
        return warning;
    }

    std::filesystem::path m_configFile;
    TensorShelf m_shelf;
    PackedReader m_packed;
    bool m_normsMayBeZero = false;
};

}  // namespace

std::unique_ptr<TensorStock> openSafetensorsStock(const std::filesystem::path& folder) {
    return std::make_unique<SafetensorsStock>(folder);
}

}  // namespace kvscope
