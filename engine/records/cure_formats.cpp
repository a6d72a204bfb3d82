#include "engine/records/cure_formats.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/format/format_parser.h"
#include "engine/records/lane_wording.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr int usualSinks = 4;

bool followsItsValues(const SideFormat& side) {
    return side.quantizer.rule != ScaleRule::None;
}

bool needsHeadScale(const SideFormat& side) {
    return bitsOf(side.quantizer.element) <= 8 &&
           (!followsItsValues(side) || side.headScale.source != ScaleSource::None);
}

bool isMix(const Format& format) {
    const std::string name = plainSpelling(format.name);
    return name.starts_with("k=") || name.starts_with("v=");
}

// In a mix, a term without a prefix would reach only the last half.
std::string forSides(const Format& format, std::array<bool, sideCount> sides,
                     std::initializer_list<std::string_view> terms) {
    std::string text;
    for (const std::string_view term : terms) {
        if (sides[Keys] && sides[Values] && !isMix(format)) {
            text += std::format("+{}", term);
            continue;
        }
        for (const Side side : {Keys, Values}) text += sides[side] ? std::format("+{}.{}", "kv"[side], term) : "";
    }
    return text;
}

std::string calibrationTerms(const Format& format) {
    const LayerFormat& layer = format.usual;
    std::string terms = forSides(format, {needsHeadScale(layer.sides[Keys]), needsHeadScale(layer.sides[Values])},
                                 {"scale=calibrated"});
    if (layer.queries && needsHeadScale(*layer.queries)) terms += "+q.scale=calibrated";
    // TGI clamps whenever it has a scale.
    const SideFormat& keys = layer.sides[Keys];
    if (keys.headScale.source == ScaleSource::CheckpointTgi && keys.quantizer.overflows) terms += "+overflow=off";
    return terms;
}

std::string perChannelTerms(const SideFormat& side, const auto& spell) {
    if (!followsItsValues(side) || side.grouping == Grouping::Tokens) return {};
    std::string terms = spell({"grouping=tokens"});
    if (side.quantizer.groupSize == 0 || side.timing != Timing{}) terms += spell({"group=32"});
    if (side.timing != Timing{}) terms += spell({"when=blocks", "residual=32"});
    // A channel's own minimum takes up its offset. A rotation would mix the channels again.
    if (isInteger(side.quantizer.element) && side.quantizer.rule != ScaleRule::MinMax) terms += spell({"rule=minmax"});
    return side.hadamard.size == 1 ? terms : terms + spell({"rotate=off"});
}

bool engineHasTheLike(std::string_view engine, Cure cure) {
    if (cure == Cure::CalibratedScales) return abilitiesOf(engine).checkpointScales;
    if (cure == Cure::LayersSkipped) return !abilitiesOf(engine).skipFlag.empty();
    return std::ranges::any_of(formatsOfEngine(engine), [&](const std::string& name) {
        const LayerFormat layer = parseFormat(name).usual;
        const SideFormat& keys = layer.sides[Keys];
        return (cure == Cure::CentredKeys && keys.centred) || (cure == Cure::SinksKept && layer.sinks > 0) ||
               (cure == Cure::PerChannel && keys.grouping == Grouping::Tokens) ||
               (cure == Cure::Rotation && keys.hadamard.size != 1);
    });
}

}  // namespace

CureSpeller::CureSpeller(const RunStart& start, int lane)
    : m_start(start), m_lane(start.lanes[lane]), m_format(parseFormat(m_lane.name)) {}

bool CureSpeller::isChange(const std::string& name) const {
    try {
        const Format format = parseFormat(name);
        const auto count = static_cast<int>(m_start.layers.size());
        const std::vector<LayerFormat> layers = format.layers(count);
        for (const auto& [layer, shape] : std::views::zip(layers, m_start.layers))
            if (shape.ownsCache()) fitted(layer, name, shape.headDim, Scalar::Bf16);
        return layers != m_format.layers(count) || format.paging != m_format.paging;
    } catch (const InputError&) {
        return false;
    }
}

// The layers that the lane skips already stay skipped. Empty if that would leave out most of the model.
std::string CureSpeller::skipTerm(std::span<const Site> sites) const {
    const auto count = static_cast<int>(m_start.layers.size());
    const auto isNamed = [&](int layer) { return std::ranges::contains(sites, layer, &Site::layer); };
    const LayerList list = LayerList::where(count, [&](int layer) {
        // An engine must read a shared cache in the format that it was written in.
        const LayerInfo& shape = m_start.layers[layer];
        const int read = shape.kvSource >= 0 ? shape.kvSource : layer;
        return !shape.isRecurrent() && (isNamed(read) || m_lane.skips(read));
    });
    const auto added = static_cast<int>(std::ranges::count_if(std::views::iota(0, count), isNamed));
    return list.spans.empty() || 4 * added > 3 * cachedLayerCount(m_start) ? "" : "+skip=" + list.text();
}

// The first that is valid counts.
std::vector<std::string> CureSpeller::spellingsOf(Cure cure, const Ailment& ailment) const {
    const auto has = [&](Side side) { return std::ranges::contains(ailment.sites, side, &Site::side); };
    const auto atFault = [&](std::initializer_list<std::string_view> terms) {
        return forSides(m_format, {has(Keys), has(Values)}, terms);
    };
    const SideFormat& worst = m_format.usual.sides[ailment.sites.front().side];
    switch (cure) {
    case Cure::CalibratedScales:
        return {calibrationTerms(m_format)};
    case Cure::WiderRange:
        if (!followsItsValues(worst)) return {atFault({"element=bf16"})};
        return {atFault({"scale_type=f32", "floor=1e-30"}), atFault({"scale_type=f32"})};
    case Cure::CentredKeys:
        return {"+k.centre"};
    case Cure::PerChannel:
        return {perChannelTerms(worst, atFault)};
    case Cure::Rotation:
        return {worst.hadamard.size == 1 && worst.grouping != Grouping::Tokens ? atFault({"rotate"}) : ""};
    case Cure::MoreBits:
        return {bitsOf(worst.quantizer.element) < 8 ? atFault({"element=int8"}) : ""};
    case Cure::SinksKept:
        return {std::format("+sinks={}", roundUp(ailment.sinkToken + 1, usualSinks))};
    case Cure::Rounding:
        return {atFault({"rounding=away"})};
    case Cure::FusedKernel:
        return {worst.grouping == Grouping::Channels ? "+expand=off" : ""};
    case Cure::UnpaddedPages:
        return {"+unify=off"};
    default:
        return {skipTerm(ailment.sites)};
    }
}

std::string CureSpeller::termsFor(Cure cure, const Ailment& ailment) const {
    const std::vector<std::string> spellings = spellingsOf(cure, ailment);
    const auto valid =
        std::ranges::find_if(spellings, [&](const auto& terms) { return isChange(m_lane.name + terms); });
    return valid == spellings.end() ? "" : *valid;
}

std::string CureSpeller::presetFor(const Ailment& ailment, std::string_view engine) const {
    const Cure cure = ailment.cures.front();
    const Side side = ailment.sites.front().side;
    const Quantizer& own = m_format.usual.sides[side].quantizer;
    const auto spelled = [&](const Format& preset) -> std::string {
        const SideFormat& other = preset.usual.sides[side];
        const int bits = bitsOf(other.quantizer.element);
        switch (cure) {
        case Cure::CalibratedScales:
            if (other.quantizer.element == own.element && deploymentOf(preset.name + calibrationTerms(preset)))
                return preset.name + calibrationTerms(preset);
            return followsItsValues(other) && bits >= bitsOf(own.element) ? preset.name : "";
        case Cure::Rounding:
            return other.quantizer.element == own.element ? preset.name : "";
        case Cure::UnpaddedPages:
            return !followsItsValues(other) && bits <= 8 ? preset.name + skipTerm({}) : "";
        case Cure::FusedKernel:
        case Cure::LayersSkipped:
            return "";
        default:
            if (bits < 8 || bits <= bitsOf(own.element)) return "";
            const std::string mix = std::format("k={},v={}", preset.name, m_lane.name);
            return side == Keys && deploymentOf(mix) ? mix : preset.name;
        }
    };
    std::string nearest;
    double leastBits = INFINITY;
    for (const std::string& preset : formatsOfEngine(engine)) {
        const Format format = parseFormat(preset);
        const double bits = bitsPerValue(format.usual.sides[side].quantizer,
                                         std::ranges::find_if(m_start.layers, &LayerInfo::ownsCache)->headDim);
        const std::string name = bits < leastBits ? spelled(format) : "";
        if (!name.empty() && isChange(name)) std::tie(nearest, leastBits) = std::tie(name, bits);
    }
    return nearest;
}

const std::vector<std::string>& enginesWithTheLike(Cure cure) {
    static const auto table = [] {
        std::array<std::vector<std::string>, std::to_underlying(Cure::Combined) + 1> byCure;
        for (auto&& [index, engines] : std::views::enumerate(byCure)) {
            for (const std::string& engine : engineNames()) {
                if (engineHasTheLike(engine, static_cast<Cure>(index))) engines.push_back(engine);
            }
        }
        return byCure;
    }();
    return table.at(std::to_underlying(cure));
}

}  // namespace kvscope
