#include "engine/format/axis_table.h"

#include "engine/format/axis_values.h"

namespace kvscope {
namespace {

using namespace axis_values;

constexpr int defaultResidual = 128;

const Quantizer& quantizerAt(const AxisSite& place) {
    return place.side().quantizer;
}

constexpr Condition ofTable{"a table element", [](const AxisSite& at) { return isTable(quantizerAt(at).element); }};
constexpr Condition ofCodes{"an element of 8 bits or fewer",
                            [](const AxisSite& at) { return bitsOf(quantizerAt(at).element) <= 8; }};
constexpr Condition ofFp8{"e4m3 or e5m2",
                          [](const AxisSite& at) { return ofCodes.holds(at) && isFloat(quantizerAt(at).element); }};
constexpr Condition notOfFloat{"an integer or table element",
                               [](const AxisSite& at) { return !isFloat(quantizerAt(at).element); }};
constexpr Condition withRule{"an element of 8 bits or fewer, and a rule other than none", [](const AxisSite& at) {
                                 return ofCodes.holds(at) && quantizerAt(at).rule != ScaleRule::None;
                             }};
constexpr Condition withFloor{"the rule absmax, pow2, minmax, int_zero or snapped", [](const AxisSite& at) {
                                  const Quantizer& quantizer = quantizerAt(at);
                                  return withRule.holds(at) && !needsAllValues(quantizer) &&
                                         quantizer.rule != ScaleRule::SignedExtreme;
                              }};
constexpr Condition withOffset{"a rule with an offset", [](const AxisSite& at) { return hasOffset(quantizerAt(at)); }};
constexpr Condition withRefit{"rule=refit_zero",
                              [](const AxisSite& at) { return quantizerAt(at).rule == ScaleRule::RefittedZero; }};
constexpr Condition fromData{"scale=first, running or calibrated",
                             [](const AxisSite& at) { return at.side().headScale.followsData(); }};
constexpr Condition withStart{"when=write or when=prefix", [](const AxisSite& at) {
                                  const Moment moment = at.side().timing.moment;
                                  return moment == Moment::OnWrite || moment == Moment::PrefixStore;
                              }};
constexpr Condition withResidual{"when=sliding, blocks or redo",
                                 [](const AxisSite& at) { return !withStart.holds(at); }};
constexpr Condition rotated{"rotate", [](const AxisSite& at) { return at.side().hadamard.size != 1; }};
constexpr Condition ofKeys{"to be set for K", [](const AxisSite& at) { return at.target == Target::K; }};
constexpr Condition paged{"unpaged=off", [](const AxisSite& at) { return !at.format.paging.unpaged; }};

void afterRule(SideFormat& side) {
    if (side.quantizer.rule == ScaleRule::PowerOfTwo) side.quantizer.scaleType = ScaleType::E8m0;
    if (side.quantizer.rule == ScaleRule::IntegerZero) side.quantizer.scaleType = ScaleType::F32;
}

void afterGrouping(SideFormat& side) {
    if (side.grouping == Grouping::Tokens) side.timing = {Moment::Blocks, side.quantizer.groupSize};
    if (side.grouping == Grouping::Strided) side.timing = {Moment::Redo, defaultResidual};
}

void afterResidual(SideFormat& side) {
    if (side.timing.moment == Moment::OnWrite) side.timing.moment = Moment::Sliding;
}

AxisValue moment() {
    AxisValue value = choice(&Timing::moment, "write|blocks|sliding|redo|prefix");
    value.set = [set = value.set](const AxisSite& place, std::string_view text) {
        const bool hadResidual = withResidual.holds(place);
        set(place, text);
        if (!hadResidual && withResidual.holds(place)) place.side().timing.tokens = defaultResidual;
        if (withStart.holds(place)) place.side().timing.tokens = 0;
    };
    return value;
}

void addNumberAxes(std::vector<Axis>& table) {
    const auto add = [&](std::string_view name, AxisValue value, std::string_view about, Condition condition = {}) {
        table.push_back({name, Scope::Tensor, std::move(value), about, condition});
    };
    add("element", element(), "What a value is stored as. q.element turns on the quantization of Q.");
    add("levels", levels(), "A table's 8 or 16 values, rising; under a norm rule, for a variance of 1.", ofTable);
    add("group", groupSize(), "Values that share a scale: 16, a multiple of 32, or a token's whole head.", withRule);
    add("rule",
        withDefaults(
            choice(&Quantizer::rule,
                   "none|absmax|signed|pow2|minmax|int_zero|snapped|refit_zero|refit_scale|norm|norm_corrected"),
            afterRule),
        "How a group's scale is chosen.", ofCodes);
    add("scale_type", orModel(choice(&Quantizer::scaleType, "f32|f16|bf16|e4m3|e8m0"), &SideFormat::scaleTypeOfModel),
        "What a group's scale and offset are stored as.", withRule);
    add("floor", number(&Quantizer::scaleFloor, 0), "The smallest scale of a group.", withFloor);
    add("rounding", choice(&Quantizer::rounding, "away|add_away|add_up|fused_add_up|even|truncate"),
        "From a scaled value to its code.", notOfFloat);
    add("arithmetic", orModel(choice(&Quantizer::arithmetic, "f32|f16|bf16"), &SideFormat::arithmeticOfModel),
        "The type that every step is rounded to.", ofCodes);
    add("divide", flag(&Quantizer::divides), "Divide by the scale, instead of multiplying by its reciprocal.", ofCodes);
    add("overflow", flag(&Quantizer::overflows), "Overflow to infinity or NaN, instead of saturating.", ofFp8);
    add("spread_nan", flag(&Quantizer::spreadsNan), "A NaN makes its group's scale NaN.", withRule);
    add("max_from_zero", flag(&Quantizer::highestFromZero), "A group's maximum is at least zero.", withOffset);
    add("refits", whole(&Quantizer::refitRounds, 1, mostRefitRounds), "The most rounds of refitting.", withRefit);
    add("scale", headScale(),
        "A scale that all tokens of a layer share: a number, the checkpoint's (under vLLM's names or TGI's), frozen "
        "at the first call, a running maximum, or calibrated on the first window.",
        ofCodes);
    add("per_head", flag(&HeadScale::perHead), "Each KV head has its own such scale.", fromData);
    add("limit", number(&HeadScale::limit, smallestNumber), "That scale is the largest magnitude over this.", fromData);
    add("scale_floor", number(&HeadScale::floor, 0), "That scale's smallest value.", fromData);
}

void addSideAxes(std::vector<Axis>& table) {
    const auto add = [&](std::string_view name, AxisValue value, std::string_view about, Condition condition = {}) {
        table.push_back({name, Scope::Side, std::move(value), about, condition});
    };
    add("grouping", withDefaults(choice(&SideFormat::grouping, "channels|tokens|strided"), afterGrouping),
        "A group is channels of a token, tokens of a channel, or strided over the whole tensor.", withRule);
    add("residual", withDefaults(whole(&Timing::tokens, 0, mostTokens), afterResidual),
        "The window of recent tokens that stay unquantized.", withResidual);
    add("when", moment(),
        "Quantize on write, a full window at a time, as tokens leave the window, all again when it is full, or when "
        "a prefix is stored.");
    add("start", whole(&Timing::tokens, 0, mostTokens), "Quantize nothing in a sequence shorter than this.", withStart);
    add("rotate", rotation(), "Hadamard rotation: of the largest size that divides the head, the whole head, or N.");
    add("rotate_if", whole(&Hadamard::headMultiple, 1, largestHeadDim), "Rotate only if this divides the head size.",
        rotated);
    add("normalize", flag(&Hadamard::normalized), "The rotation keeps lengths.", rotated);
    add("round_rotated", flag(&Hadamard::roundsToModel), "Round the rotated values to the model's type.", rotated);
    add("signs", signs(), "Channels that are negated before it, four to a digit, lowest bit first.", rotated);
    add("seed", signSeed(), "Draws those signs as torch.bernoulli does from this seed.", rotated);
    add("centre", flag(&SideFormat::centred), "Subtract the channel means of the first tokens from K.", ofKeys);
}

void addSharedAxes(std::vector<Axis>& table) {
    const auto add = [&](std::string_view name, Scope scope, AxisValue value, std::string_view about,
                         Condition condition = {}) {
        table.push_back({name, scope, std::move(value), about, condition});
    };
    add("sinks", Scope::Layer, whole(&LayerFormat::sinks, 0, mostTokens), "First tokens that stay unquantized.");
    add("raw", Scope::Layer, choice(&LayerFormat::rawCalls, "none|first|prompts|all"),
        "Calls that read their own tokens unquantized.");
    add("raw_q", Scope::Layer, rawQueries(), "Calls that leave Q unquantized.");
    add("expand", Scope::Layer, flag(&LayerFormat::expands), "Dequantize, then attend, instead of one fused kernel.");
    add("skip", Scope::Choice, skippedLayers(), "Layers that stay unquantized.");
    add("skip_ends", Scope::Choice, whole(&Format::skippedEnds, 0, mostTokens),
        "So many layers at each end stay unquantized, up to half of all.");
    add("unpaged", Scope::Cache, flag(&Paging::unpaged), "One extent for each sequence, copied on a fork.");
    add("page", Scope::Cache, pageTokens(), "Tokens in a page, or the run's --page-size.", paged);
    add("token_major", Scope::Cache, flag(&Paging::tokenMajor), "A page is [token][head], not [head][token].");
    add("unify", Scope::Cache, flag(&Paging::unified),
        "Pad pages to one size where layers differ in kind, as vLLM does.");
    add("chunk", Scope::Cache, whole(&Paging::promptChunk, 0, mostTokens), "Tokens in a prefill call; 0 for a prompt.");
    add("min_prefix", Scope::Cache, whole(&Paging::shortestPrefix, 0, mostTokens),
        "The shortest prefix that is stored or reused.");
}

void addWeightAxes(std::vector<Axis>& table) {
    const AxisValue attention = choice(&WeightScheme::attention, weightTypeNames);
    const AxisValue mlp = choice(&WeightScheme::mlp, weightTypeNames);
    const auto setBoth = [=](const AxisSite& place, std::string_view text) {
        attention.set(place, text);
        mlp.set(place, text);
    };
    constexpr int largestGroup = 1 << 20;
    constexpr Condition grouped{"weights of w4a16 or w4a8",
                                [](const AxisSite& at) { return at.format.weights.hasGroups(); }};
    table.push_back({"weights",
                     Scope::Choice,
                     {mlp.help, setBoth, {}},
                     "How the layers' weights and their inputs are rounded; checkpoint rounds the inputs as a "
                     "quantized checkpoint says."});
    table.push_back(
        {"attention_weights", Scope::Choice, attention, "The same, for attention and recurrent layers alone."});
    table.push_back({"mlp_weights", Scope::Choice, mlp, "The same, for MLPs and experts alone."});
    table.push_back({"weight_group", Scope::Choice, whole(&WeightScheme::group, 0, largestGroup),
                     "The 4-bit weights of a row that share a scale; 0 for all.", grouped});
}

}  // namespace

SideFormat& AxisSite::side() const {
    return target == Target::Q ? format.usual.queries.value() : format.usual.sides[static_cast<size_t>(target)];
}

std::span<const Axis> axes() {
    static const std::vector<Axis> table = [] {
        std::vector<Axis> rows;
        addNumberAxes(rows);
        addSideAxes(rows);
        addSharedAxes(rows);
        addWeightAxes(rows);
        return rows;
    }();
    return table;
}

std::vector<AxisReading> readAxes(Format format) {
    std::vector<AxisReading> readings;
    for (const Axis& axis : axes()) {
        if (!axis.value.get) continue;
        AxisReading reading{&axis, {}};
        for (const Target target : std::span(allTargets).first(isPerTarget(axis.scope) ? allTargets.size() : 1)) {
            const AxisSite place{format, target};
            const bool exists = target != Target::Q || (axis.scope == Scope::Tensor && format.usual.queries);
            reading.values.push_back(exists && axis.appliesAt(place) ? axis.value.get(place) : "");
        }
        if (!std::ranges::all_of(reading.values, &std::string::empty)) readings.push_back(std::move(reading));
    }
    return readings;
}

}  // namespace kvscope
