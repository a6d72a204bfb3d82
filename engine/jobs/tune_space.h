#pragma once

#include "engine/jobs/model_setup.h"

// What a search may give each layer, and what that takes in memory. It needs the config alone.
namespace kvscope {

// The most that a sequence of `ctx` tokens holds between calls, over those tokens. Empty slots do not count, nor do
// tokens behind a sliding window, nor the few floats of a layer's own scales.
double bytesPerTokenOf(const CacheShape& shape, int ctx);

struct LayerOption {
    static constexpr int noProbe = -1;

    Format format;
    std::array<int, sideCount> probes;  // those whose errors add up to its own
    std::vector<double> bytes;          // a token, by layer
    int residualTokens = 0;
};

// An option for each layer. That of one without a cache of its own means nothing.
using Assignment = std::vector<int>;

class TuneSpace {
public:
    static constexpr int unquantized = 0;  // the option that leaves a layer in the model's type

    // With no engine, all axes are free. If some of `presets` are the engine's, it takes only those.
    TuneSpace(const ModelSetup& setup, int ctx, std::string engine, std::span<const std::string> presets);

    const std::string& engine() const { return m_engine; }
    int layerCount() const { return static_cast<int>(m_setup.description().layers.size()); }
    // Each quantizes only K or only V. The first two are those of the yardstick.
    const std::vector<Format>& probes() const { return m_probes; }
    // A mild format with no quirks, which tells how much the model minds an error in each layer.
    static Format yardstick();
    // Each may also be given to all layers.
    const std::vector<LayerOption>& options() const { return m_options; }
    // Options that can be mixed from layer to layer, and whose bytes then add up.
    const std::vector<std::vector<int>>& families() const { return m_families; }

    bool isUniform(const Assignment& assignment) const { return optionsIn(assignment).size() == 1; }
    // Its name is empty unless --format can take it as a name.
    Format formatOf(const Assignment& assignment) const;
    double bytesOf(const Format& format) const;
    double bytesOf(const Assignment& assignment) const { return bytesOf(formatOf(assignment)); }
    // The text of a PLAN.json.
    std::string planOf(const Assignment& assignment, std::string_view about) const;

private:
    struct SideOption {
        std::string name;
        int probe;
    };

    bool isLatent() const { return m_setup.description().layers.front().isLatent; }
    std::vector<int> optionsIn(const Assignment& assignment) const;
    LayerList layersWith(const Assignment& assignment, int option) const;
    std::optional<Format> ifItFits(const std::string& name) const;
    std::vector<SideOption> probeEach(const std::vector<std::string>& names, Side side, std::string_view more = "");
    int addOption(const std::string& name, std::array<int, sideCount> probes);
    void addFreeOptions();
    void addEngineOptions(std::span<const std::string> presets);

    const ModelSetup& m_setup;
    int m_ctx;
    std::string m_engine;
    std::vector<Format> m_probes;
    std::vector<LayerOption> m_options;
    std::vector<std::vector<int>> m_families;
};

}  // namespace kvscope
