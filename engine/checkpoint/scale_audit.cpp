#include "engine/checkpoint/scale_audit.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>
#include <ranges>

#include "engine/checkpoint/config_fields.h"
#include "engine/checkpoint/model_description.h"
#include "engine/checkpoint/scale_names.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/gguf/gguf_file.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr std::array<std::string_view, sideCount> usualScaleNames{"k_scale", "v_scale"};
constexpr std::string_view sharedScaleName = "kv_scale";
constexpr std::string_view calibrateAgain = "Calibrate the checkpoint again.";

char sideLetter(Side side) {
    return side == Keys ? 'K' : 'V';
}

// Set if the name is that of a scale of the cache; its side is unset if the name does not tell.
std::optional<std::optional<Side>> cacheSideNamedBy(std::string name) {
    std::ranges::replace(name, '.', '_');
    name.insert(0, "_");
    if (name.ends_with('s')) name.pop_back();
    const auto endsAfter = [&](std::initializer_list<std::string_view> owners) {
        constexpr std::array endings{"scale", "cache_scale", "proj_output_scale", "scaling_factor",
                                     "cache_scaling_factor"};
        return std::ranges::any_of(std::views::cartesian_product(owners, endings), [&](const auto& words) {
            return name.ends_with(std::format("_{}_{}", std::get<0>(words), std::get<1>(words)));
        });
    };
    if (endsAfter({"k", "key"})) return std::optional(Keys);
    if (endsAfter({"v", "value"})) return std::optional(Values);
    if (endsAfter({"kv"})) return std::optional<Side>();
    return std::nullopt;
}

std::optional<int> layerNamedBy(std::string_view name) {
    constexpr std::string_view marker = "layers.";
    const size_t at = name.find(marker);
    if (at == std::string_view::npos) return std::nullopt;
    name.remove_prefix(at + marker.size());
    int layer = 0;
    const bool isNumber = std::from_chars(name.data(), name.data() + name.size(), layer).ec == std::errc{};
    return isNumber ? std::optional(layer) : std::nullopt;
}

bool declaresScales(const ConfigFields& config) {
    const ConfigFields quantization = config.object("quantization_config");
    return (quantization.has("kv_cache_scheme") && !quantization.object("kv_cache_scheme").flag("dynamic", false)) ||
           quantization.has("kv_cache_quant_algo") || quantization.object("quantization").has("kv_cache_quant_algo");
}

// By layer, the one whose cache it reads: itself, an earlier one, or -1 for none. It reads the config alone, so that
// families which KVScope does not run can be audited too.
std::vector<int> cacheSourcesOf(const ConfigFields& model) {
    const int count = model.whole("num_hidden_layers", 1, mostLayers);
    const int owning = count - model.whole("num_kv_shared_layers", 0, count, 0);
    const int interval = model.whole("full_attention_interval", 1, mostLayers, 1);
    auto types = model.has("layer_types") ? model.texts("layer_types") : std::vector<std::string>();
    while (std::ssize(types) < count) types.emplace_back((types.size() + 1) % interval == 0 ? "attention" : "linear");
    std::map<std::string, int> lastOfType;
    std::vector<int> sources;
    for (int layer = 0; layer < count; ++layer) {
        const std::string& type = types[layer];
        if (layer < owning && type.contains("attention") && !type.contains("linear")) lastOfType[type] = layer;
        sources.push_back(lastOfType.contains(type) ? lastOfType[type] : -1);
    }
    return sources;
}

class ScaleAuditor {
public:
    explicit ScaleAuditor(const std::filesystem::path& folder) : m_files(openWeightFiles(folder)) {
        const ConfigFields config(folder / "config.json");
        const ConfigFields model = config.has("text_config") ? config.object("text_config") : config;
        m_kvHeads = model.whole("num_key_value_heads", 1, mostHeads, model.whole("num_attention_heads", 1, mostHeads));
        m_declared = declaresScales(config);
        m_globalKvHeads = model.whole("num_global_key_value_heads", 1, mostHeads, m_kvHeads);
        m_sources = cacheSourcesOf(model);
        for (int layer = 0; layer < std::ssize(m_sources); ++layer) {
            if (m_sources[layer] == layer) m_audit.layers.push_back({layer});
        }
        for (SafetensorsFile& file : m_files) {
            for (const std::string& name : file.tensors() | std::views::keys) {
                if (cacheSideNamedBy(name)) m_unmatched.emplace(name, &file);
            }
        }
    }

    ScaleAudit run() && {
        for (LayerScales& layer : m_audit.layers) layer.sides = takeSides(layer.layer);
        reportReaders();
        reportUnmatched();
        reportMissing();
        reportMisnamed();
        std::ranges::stable_sort(m_audit.findings, {},
                                 [](const ScaleFinding& finding) { return std::pair(finding.kind, finding.layer); });
        return std::move(m_audit);
    }

private:
    using enum ScaleFinding::Kind;

    void report(ScaleFinding::Kind kind, std::optional<Side> side, std::optional<int> layer, std::string text,
                std::string_view fix, std::optional<int> head = {}) {
        m_audit.findings.push_back({kind, side, layer, head, std::move(text), std::string(fix)});
    }

    std::array<CarriedScale, sideCount> takeSides(int layer) {
        const CarriedScale keys = take(layer, Keys, keyScaleNames);
        const CarriedScale values = take(layer, Values, valueScaleNames);
        return {keys, values.name.empty() && keys.name == sharedScaleName ? keys : values};
    }

    // vLLM dequantizes a shared cache with the scales of the layer that reads it.
    void reportReaders() {
        std::vector<int> astray;
        for (int layer = 0; layer < std::ssize(m_sources); ++layer) {
            if (m_sources[layer] < 0 || m_sources[layer] == layer) continue;
            const auto& written = std::ranges::find(m_audit.layers, m_sources[layer], &LayerScales::layer)->sides;
            if (!std::ranges::equal(takeSides(layer), written, {}, &CarriedScale::values, &CarriedScale::values))
                astray.push_back(layer);
        }
        if (astray.empty()) return;
        report(Missing, {}, astray.front(),
               std::format("Layer {} reads the cache of layer {}, but lacks its scales{}. vLLM dequantizes with those "
                           "of the layer that reads.",
                           astray.front(), m_sources[astray.front()],
                           astray.size() > 1 ? std::format(", and {} more are like it", astray.size() - 1) : ""),
               "Give each such layer the scales of the one that it reads, as 'kvscope-cli calibrate' does.");
    }

    CarriedScale take(int layer, Side side, std::span<const char* const> names) {
        constexpr std::array roots{"model.", "", "model.language_model.", "language_model.model.", "language_model."};
        CarriedScale carried;
        for (const auto& [name, root] : std::views::cartesian_product(names, roots)) {
            const auto entry = m_unmatched.extract(std::format("{}layers.{}.self_attn.{}", root, layer, name));
            if (entry.empty()) continue;
            CarriedScale found{name, read(*entry.mapped(), entry.key(), layer, side)};
            if (carried.name.empty()) {
                carried = std::move(found);
            } else if (found.values != carried.values && found.name != sharedScaleName) {
                report(Unmatched, side, layer,
                       std::format("{} differs from the layer's {}, and a loader keeps only one.", entry.key(),
                                   carried.name),
                       "Remove the stale one.");
            }
        }
        return carried;
    }

    std::vector<float> read(SafetensorsFile& file, const std::string& name, int layer, Side side) {
        const auto unusable = [&](std::string_view fault, std::string_view fix, std::optional<int> head = {}) {
            report(Unusable, side, layer, std::format("{} {}.", name, fault), fix, head);
        };
        std::vector<float> values;
        try {
            values = valuesOf(file.floats(name));
        } catch (const InputError&) {
            unusable("is stored as " + file.tensors().at(name).dtype, "Store it as F32.");
            return values;
        }
        const auto bad = std::ranges::find_if_not(values, [](float x) { return x > 0 && std::isfinite(x); });
        if (values.size() != 1 && std::ssize(values) != m_kvHeads && std::ssize(values) != m_globalKvHeads) {
            unusable(
                std::format("has {} values, and not one or one for each of the {} KV heads", values.size(), m_kvHeads),
                calibrateAgain);
        } else if (bad != values.end()) {
            const auto head = values.size() > 1 ? std::optional<int>(bad - values.begin()) : std::nullopt;
            unusable(std::format("is {}{}, not a positive, finite number", *bad,
                                 head ? std::format(" for head {}", *head) : ""),
                     calibrateAgain, head);
        }
        return values;
    }

    void reportUnmatched() {
        for (const std::string& name : m_unmatched | std::views::keys) {
            report(
                Unmatched, cacheSideNamedBy(name).value(), layerNamedBy(name),
                std::format("{:.200} looks like a KV scale, but is no known name in a layer that has a cache.", name),
                "Rename it to the layer's self_attn.k_scale or self_attn.v_scale, or remove it.");
        }
    }

    void reportMissing() {
        if (!m_audit.carriesScales()) {
            if (m_declared)
                report(Missing, {}, {}, "config.json declares KV scales, but no layer carries one.", calibrateAgain);
            return;
        }
        for (const LayerScales& scales : m_audit.layers) {
            const auto [layer, sides] = std::tie(scales.layer, scales.sides);
            if (sides[Keys].name.empty() && sides[Values].name.empty()) {
                report(Missing, {}, layer,
                       std::format("Layer {} has no KV scales, although others do, so it runs at scale 1.", layer),
                       calibrateAgain);
            } else if (const auto lacking = std::ranges::find(sides, "", &CarriedScale::name); lacking != sides.end()) {
                const auto side = static_cast<Side>(lacking - sides.begin());
                report(Missing, side, layer,
                       std::format("Layer {} has no scale for {}, so vLLM takes the other side's.", layer,
                                   sideLetter(side)),
                       calibrateAgain);
            }
        }
    }

    // One finding a name, since an exporter gives every layer the same.
    void reportMisnamed() {
        for (const Side side : {Keys, Values}) {
            std::map<std::string, std::vector<int>> layersByName;
            for (const LayerScales& each : m_audit.layers) layersByName[each.sides[side].name].push_back(each.layer);
            for (const auto& [name, layers] : layersByName) {
                if (name.empty() || name == usualScaleNames[side] || (name == sharedScaleName && side == Values))
                    continue;
                const std::string where =
                    std::format("In layer {}{}", layers.front(),
                                layers.size() > 1 ? std::format(" and {} more", layers.size() - 1) : "");
                if (name == sharedScaleName) {
                    report(Misnamed, {}, layers.front(),
                           where + ", the scale has the old name kv_scale. A loader that does not know it uses 1.",
                           "Store it as both self_attn.k_scale and self_attn.v_scale.");
                } else {
                    report(Misnamed, side, layers.front(),
                           std::format("{}, the scale of {} is named {}. A loader that does not remap that name, such "
                                       "as TGI's, uses 1.",
                                       where, sideLetter(side), name),
                           std::format("Rename it to self_attn.{}, or check that your engine's version reads it.",
                                       usualScaleNames[side]));
                }
            }
        }
    }

    std::vector<SafetensorsFile> m_files;
    std::map<std::string, SafetensorsFile*> m_unmatched;
    int m_kvHeads = 0;
    int m_globalKvHeads = 0;  // of Gemma 4's layers without a window
    std::vector<int> m_sources;
    bool m_declared = false;
    ScaleAudit m_audit;
};

}  // namespace

bool namesCacheScale(const std::string& tensor) {
    return cacheSideNamedBy(tensor).has_value();
}

ScaleAudit auditScales(const std::filesystem::path& folder) {
    if (!isGgufFile(folder)) return ScaleAuditor(folder).run();
    ScaleAudit none;  // the format has no place for them
    for (int index = 0; const LayerDescription& layer : readModelDescription(folder).layers) {
        if (layer.ownsCache()) none.layers.push_back({index});
        ++index;
    }
    return none;
}

}  // namespace kvscope
