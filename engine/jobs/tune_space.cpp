#include "engine/jobs/tune_space.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <format>
#include <ranges>
#include <set>

#include "engine/cache/sliding_windows.h"
#include "engine/format/engines.h"
#include "engine/jobs/attribution.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr std::string_view modelTypeName = "model";

// Rotation spreads outliers over a group, and centring takes the keys' offsets out of it. Both cost next to no memory
// and nearly always help, so formats without them are few.
std::vector<std::string> freeFormatsOf(Side side) {
    const std::string centre = side == Keys ? "+centre" : "";
    std::vector<std::string> names;
    for (const int bits : {2, 3, 4, 5}) {
        for (const char* scales : {"+rule=signed", "+rule=minmax", "+rule=signed+group=32"})
            names.push_back(std::format("int{}{}+rotate{}", bits, scales, centre));
        names.push_back(std::format("int{}+rule=minmax+group=32{}", bits, centre));
        if (side == Values) continue;
        names.push_back(std::format("int{}+rule=signed+rotate", bits));
        names.push_back(std::format("int{}+rule=minmax+group=32+grouping=tokens", bits));
    }
    for (const char* element : {"lloyd3+rule=norm_corrected", "lloyd4+rule=norm_corrected", "int8"})
        names.push_back(std::format("{}+rotate{}", element, centre));
    return names;
}

}  // namespace

double bytesPerTokenOf(const CacheShape& shape, int ctx) {
    size_t once =
        pageBytesOf(shape.rawLayouts()) * planCache(shape, {.longestSequence = ctx}).rawPages + shape.stateBytes();
    double pageBytes = 0;
    for (const CacheLayer& layer : shape.layers) {
        once += layer.centreCount() * sizeof(float);
        pageBytes += static_cast<double>(layer.codes.pageBytes()) * seenShare(layer.shape, ctx);
    }
    return pageBytes / shape.paging.pageTokens + static_cast<double>(once) / ctx;
}

// An engine must read a shared cache in the format that it was written in.
LayerList TuneSpace::layersWith(const Assignment& assignment, int option) const {
    return LayerList::where(layerCount(), [&](int layer) {
        const LayerDescription& shape = m_setup.description().layers[layer];
        return !shape.isRecurrent() && assignment[shape.ownsCache() ? layer : shape.kvSource] == option;
    });
}

// In the order of their first layers.
std::vector<int> TuneSpace::optionsIn(const Assignment& assignment) const {
    std::vector<int> options;
    for (const auto& [option, layer] : std::views::zip(assignment, m_setup.description().layers)) {
        if (layer.ownsCache() && !std::ranges::contains(options, option)) options.push_back(option);
    }
    return options;
}

TuneSpace::TuneSpace(const ModelSetup& setup, int ctx, std::string engine, std::span<const std::string> presets)
    : m_setup(setup), m_ctx(ctx), m_engine(std::move(engine)) {
    addOption(std::string(modelTypeName), {LayerOption::noProbe, LayerOption::noProbe});
    for (const Side side : {Keys, Values}) probeEach({yardstick().name}, side);
    m_engine.empty() ? addFreeOptions() : addEngineOptions(presets);
}

Format TuneSpace::yardstick() {
    return parseFormat("int4+rule=minmax+rotate+k.centre");
}

std::optional<Format> TuneSpace::ifItFits(const std::string& name) const {
    Format format = parseFormat(name);
    try {
        m_setup.shapeOf(format, m_ctx);
        return format;
    } catch (const InputError&) {  // its groups or its rotation do not divide the head
        return std::nullopt;
    }
}

std::vector<TuneSpace::SideOption> TuneSpace::probeEach(const std::vector<std::string>& names, Side side,
                                                        std::string_view more) {
    std::vector<SideOption> probed;
    for (const std::string& name : names) {
        const std::optional<Format> format = ifItFits(std::format("{}{}", name, more));
        if (!format) continue;
        probed.push_back({name, static_cast<int>(m_probes.size())});
        m_probes.push_back(sideOf(*format, m_setup.formats().front(), m_setup.description().layers, side));
    }
    return probed;
}

int TuneSpace::addOption(const std::string& name, std::array<int, sideCount> probes) {
    LayerOption& option = m_options.emplace_back(parseFormat(name), probes);
    const CacheShape shape = m_setup.shapeOf(option.format, m_ctx);
    for (int layer = 0; layer < layerCount(); ++layer)
        option.bytes.push_back(bytesPerTokenOf(shape.only(layer), m_ctx));
    option.residualTokens = residualTokens(shape, m_ctx);
    return static_cast<int>(m_options.size()) - 1;
}

void TuneSpace::addFreeOptions() {
    // One sink takes a whole page of raw tokens, so there may as well be that many.
    for (const std::string& sinks : {std::string(), std::format("+sinks={}", rawPageTokens)}) {
        std::array<std::vector<SideOption>, sideCount> sides;
        for (const Side side : {Keys, Values}) {
            sides[side] = probeEach(freeFormatsOf(side), side, sinks);
            if (sinks.empty()) sides[side].push_back({std::string(modelTypeName), LayerOption::noProbe});
        }
        if (isLatent()) sides[Values] = {{std::string(modelTypeName), LayerOption::noProbe}};
        for (const auto& [keys, values] : std::views::cartesian_product(sides[Keys], sides[Values]))
            addOption(std::format("k={},v={}{}", keys.name, values.name, sinks), {keys.probe, values.probe});
    }
    // All layers that keep raw tokens keep the same ones, so each way of keeping them makes a family.
    const std::set ways(std::from_range, m_options | std::views::transform(&LayerOption::residualTokens));
    for (const int way : ways) {
        std::vector<int>& family = m_families.emplace_back();
        for (const auto& [index, option] : std::views::enumerate(m_options)) {
            if (option.residualTokens == 0 || option.residualTokens == way) family.push_back(static_cast<int>(index));
        }
    }
}

void TuneSpace::addEngineOptions(std::span<const std::string> presets) {
    std::vector<std::string> names;
    for (const std::string& typed : presets) {
        const Preset* preset = presetOf(typed);
        if (preset != nullptr && preset->engine == m_engine) names.push_back(preset->name);
    }
    if (names.empty()) names = formatsOfEngine(m_engine);
    const std::vector<SideOption> allKeys = probeEach(names, Keys);
    const std::vector<SideOption> allValues = probeEach(names, Values);
    for (const auto& [keys, values] : std::views::cartesian_product(allKeys, allValues)) {
        const bool isMix = keys.name != values.name;
        const std::string name = isMix ? std::format("k={},v={}", keys.name, values.name) : keys.name;
        if (!deploymentOf(name) || (isMix && isLatent())) continue;
        const int option = addOption(name, {keys.probe, values.probe});
        if (!isMix && deploymentOf(name + "+skip=0")) m_families.push_back({option, unquantized});
    }
}

Format TuneSpace::formatOf(const Assignment& assignment) const {
    if (isUniform(assignment)) return m_options[optionsIn(assignment).front()].format;
    if (!m_engine.empty()) {
        return parseFormat(std::format("{}+skip={}", m_options[std::ranges::max(optionsIn(assignment))].format.name,
                                       layersWith(assignment, unquantized).text()));
    }
    Format plan = m_options[unquantized].format;
    plan.name.clear();
    for (const int option : optionsIn(assignment)) {
        const Format& own = m_options[option].format;
        plan.planned.push_back({own.name, layersWith(assignment, option), own.usual});
    }
    return plan;
}

double TuneSpace::bytesOf(const Format& format) const {
    return bytesPerTokenOf(m_setup.shapeOf(format, m_ctx), m_ctx);
}

std::string TuneSpace::planOf(const Assignment& assignment, std::string_view about) const {
    const Format format = formatOf(assignment);
    nlohmann::ordered_json plan{{"about", about}};
    if (!format.name.empty()) plan["format"] = format.name;
    for (const PlannedLayers& line : format.planned) plan["layers"][line.layers.text()] = line.name;
    return plan.dump(2) + "\n";
}

}  // namespace kvscope
