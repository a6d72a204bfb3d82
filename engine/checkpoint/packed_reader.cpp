#include "engine/checkpoint/packed_reader.h"

#include <algorithm>
#include <format>

#include "engine/checkpoint/stored_planes.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

using Packing = WeightQuantization::Method;

constexpr std::string_view weightEnding = "weight";
constexpr int mxGroup = 32;

// "model.layers.0.mlp.up_proj." for its weight.
std::string layerOfWeight(const std::string& name) {
    return name.substr(0, name.size() - weightEnding.size());
}

bool holdsFloats(const WeightPlane& codes) {
    return codes.type < CellType::Signed;
}

int64_t extentOf(const TensorShelf::Entry& entry, size_t axis) {
    return axis < entry.tensor->shape.size() ? entry.tensor->shape[axis] : 1;
}

// The side of a block that cuts `size` into so many: the rule's, or the whole, or a single row or column. Else 0.
int blockSide(int size, int64_t blocks, int ofRule) {
    if (blocks == 1) return size;
    if (ofRule > 0 && divideUp(size, ofRule) == blocks) return ofRule;
    return blocks == size ? 1 : 0;
}

void cutIntoBlocks(PackedWeights& weights, const PackingRule& rule) {
    weights.scales.rowsPerCell = rule.blockRows;
    weights.scales.columnsPerCell = rule.blockColumns;
}

}  // namespace

PackedReader::PackedReader(TensorShelf& shelf, WeightQuantization quantization)
    : m_shelf(shelf), m_quantization(std::move(quantization)) {}

bool PackedReader::holds(const std::string& name) const {
    if (!name.ends_with(weightEnding)) return m_shelf.has(name + "_blocks") || m_shelf.has(name + "_scale_inv");
    if (m_shelf.has(layerOfWeight(name) + "qweight") || m_shelf.has(name + "_packed")) return true;
    const auto found = m_shelf.unused().find(name);
    if (found == m_shelf.unused().end()) return false;
    const std::string& dtype = found->second.tensor->dtype;
    return (dtype.starts_with("F8") || dtype == "I8" || dtype == "U8") &&
           (m_shelf.has(name + "_scale") || m_shelf.has(name + "_scale_inv"));
}

HostMatrix PackedReader::take(const std::string& name, int outputs, int inputs) {
    if (!name.ends_with(weightEnding)) return takeExperts(name, 1, outputs, inputs).front();
    const std::string layer = layerOfWeight(name);
    m_layers.insert(layer);
    return m_shelf.has(layer + "qweight") ? takeInWords(layer, outputs, inputs) : takeByRows(layer, outputs, inputs);
}

// GPTQ packs along the inputs and AWQ along the outputs. Both store every tensor transposed.
HostMatrix PackedReader::takeInWords(const std::string& layer, int outputs, int inputs) {
    const Entry codes = m_shelf.take(layer + "qweight");
    const bool isAwq = m_quantization.method == Packing::Awq;
    if (!isAwq && m_quantization.method != Packing::Gptq)
        TensorShelf::refuse(codes, "is packed, but config.json has no quantization_config of GPTQ or AWQ");
    const auto fits = [&](const PackingRule& rule) { return wordsFor(inputs, rule.bits) == extentOf(codes, 0); };
    const auto fitting = std::ranges::find_if(m_quantization.rules, fits);
    const int bits = (fitting == m_quantization.rules.end() ? m_quantization.rules.front() : *fitting).bits;
    const int64_t outputWords = wordsFor(outputs, bits);
    requireDtype(codes, "I32");
    TensorShelf::requireShape(codes, {isAwq ? inputs : wordsFor(inputs, bits), isAwq ? outputWords : outputs});
    PackedWeights weights{.rows = outputs, .columns = inputs, .zeroOffset = m_quantization.zeroOffset};
    weights.codes = packedPlane(codes, CellType::Unsigned, bits, isAwq ? PlaneOrder::AwqColumns : PlaneOrder::RowWords,
                                extentOf(codes, 0));

    const Entry scales = m_shelf.take(layer + "scales");
    const int64_t groups = extentOf(scales, 0);
    TensorShelf::requireShape(scales, {groups, outputs});
    weights.scales = floatPlane(scales, PlaneOrder::Columns, groups);
    cutIntoBlocks(weights, ruleFor(scales, weights, outputs, groups));

    const Entry zeros = m_shelf.take(layer + "qzeros");
    requireDtype(zeros, "I32");
    TensorShelf::requireShape(zeros, {groups, outputWords});
    weights.zeros =
        packedPlane(zeros, CellType::Unsigned, bits, isAwq ? PlaneOrder::AwqColumns : PlaneOrder::Columns, groups);
    takeGroups(layer + "g_idx", weights);
    return declare(weights, {}, {});
}

HostMatrix PackedReader::takeByRows(const std::string& layer, int outputs, int inputs) {
    PackedWeights weights{.rows = outputs, .columns = inputs};
    weights.codes = codesByRows(*takeAny(layer, {"weight_packed", "weight"}), outputs, inputs);
    // Despite its name, weight_scale_inv multiplies too.
    const Entry scales =
        m_shelf.take(layer + (m_shelf.has(layer + "weight_scale_inv") ? "weight_scale_inv" : "weight_scale"));
    weights.scales = floatPlane(scales, PlaneOrder::Rows, extentOf(scales, 0));
    const PackingRule rule = ruleFor(scales, weights, weights.scales.lines,
                                     static_cast<int64_t>(weights.scales.lineBytes) * 8 / weights.scales.bits);
    cutIntoBlocks(weights, rule);
    takeZeroPoints(layer, rule, weights);
    takeGroups(layer + "weight_g_idx", weights);
    if (weights.codes.type == CellType::E2m1 && weights.scales.type == CellType::E4m3) {
        weights.factor = m_quantization.method == Packing::ModelOpt
                             ? scalesOf(m_shelf.take(layer + "weight_scale_2"), 1).front()
                             : 1 / scalesOf(m_shelf.take(layer + "weight_global_scale"), 1).front();
    }
    const std::optional<Entry> inputScale = takeAny(layer, {"input_scale", "activation_scale"});
    // Older ModelOpt checkpoints describe themselves in a file of their own.
    const InputScheme scheme = m_quantization.rules.empty() && inputScale ? staticFp8Inputs() : rule.inputs;
    if (!scheme.isStatic || !inputScale) return declare(weights, scheme, {});
    return declare(weights, scheme, scalesOf(*inputScale, 1).front());
}

WeightPlane PackedReader::codesByRows(const Entry& codes, int outputs, int inputs) const {
    const std::string& dtype = codes.tensor->dtype;
    if (dtype == "I32") {
        for (const PackingRule& rule : m_quantization.rules) {
            if (rule.isFloat || codes.tensor->shape != std::vector<int64_t>{outputs, wordsFor(inputs, rule.bits)})
                continue;
            return packedPlane(codes, CellType::Unsigned, rule.bits, PlaneOrder::Rows, outputs);
        }
        TensorShelf::refuse(
            codes, std::format("does not hold {} by {} weights of a width that config.json names", outputs, inputs));
    }
    TensorShelf::requireShape(codes, {outputs, dtype == "U8" ? divideUp(inputs, 2) : inputs});
    if (dtype == "U8") return packedPlane(codes, CellType::E2m1, 4, PlaneOrder::Rows, outputs);
    if (dtype == "I8") return packedPlane(codes, CellType::Signed, 8, PlaneOrder::Rows, outputs);
    if (dtype != "F8_E5M2") requireDtype(codes, "F8_E4M3");
    return floatPlane(codes, PlaneOrder::Rows, outputs);
}

// compressed-tensors adds half the range to the codes and zero points that it packs.
void PackedReader::takeZeroPoints(const std::string& layer, const PackingRule& rule, PackedWeights& weights) {
    const WeightPlane& codes = weights.codes;
    if (codes.type == CellType::Unsigned) weights.zeroOffset = 1 << (codes.bits - 1);
    if (!rule.hasZeroPoints) return;
    const Entry zeros = m_shelf.take(layer + "weight_zero_point");
    const int64_t rows = weights.scales.lines;
    const int64_t groups = divideUp(weights.columns, rule.blockColumns);
    if (zeros.tensor->dtype == "I32" && codes.type == CellType::Unsigned) {
        TensorShelf::requireShape(zeros, {wordsFor(rows, codes.bits), groups});
        weights.zeros = packedPlane(zeros, codes.type, codes.bits, PlaneOrder::ColumnWords, extentOf(zeros, 0));
        weights.zeroOffset = 0;
        return;
    }
    requireDtype(zeros, "I8");
    if (std::ssize(zeros.tensor->bytes) != rows * groups) TensorShelf::requireShape(zeros, {rows, groups});
    weights.zeros = packedPlane(zeros, codes.type, 8, PlaneOrder::Rows, rows);
    weights.zeros.rowsPerCell = rule.blockRows;
}

// With act-order, a table gives each column's group.
void PackedReader::takeGroups(const std::string& name, PackedWeights& weights) {
    if (!m_shelf.has(name)) return;
    const Entry entry = m_shelf.take(name);
    if (entry.tensor->bytes.empty()) return;
    requireDtype(entry, "I32");
    TensorShelf::requireShape(entry, {weights.columns});
    const std::span groups(reinterpret_cast<const int32_t*>(entry.file->alignedBytes(name)), weights.columns);
    const auto [lowest, highest] = std::ranges::minmax(groups);
    if (lowest == -1 && highest == -1) return;  // compressed-tensors' mark of a table that was never filled
    const int groupSize = weights.scales.columnsPerCell;
    if (lowest < 0 || highest >= divideUp(weights.columns, groupSize))
        TensorShelf::refuse(entry, "names a group that has no scale");
    for (int column = 0; column < weights.columns; ++column) {
        if (groups[column] != column / groupSize) weights.groups = groups.data();
    }
}

std::vector<HostMatrix> PackedReader::takeExperts(const std::string& name, int count, int outputs, int inputs) {
    const bool isMx = m_shelf.has(name + "_blocks");
    const Entry codes = m_shelf.take(isMx ? name + "_blocks" : name);
    const Entry scales = m_shelf.take(name + (isMx ? "_scales" : "_scale_inv"));
    const int64_t allRows = int64_t{count} * outputs;
    PackedWeights all{.rows = outputs, .columns = inputs};
    requireDtype(codes, isMx ? "U8" : "F8_E4M3");
    if (isMx) {
        TensorShelf::requireShape(codes, {count, outputs, divideUp(inputs, mxGroup), mxGroup / 2});
        all.codes = packedPlane(codes, CellType::E2m1, 4, PlaneOrder::Rows, allRows);
    } else {
        TensorShelf::requireShape(codes, {count, outputs, inputs});
        all.codes = floatPlane(codes, PlaneOrder::Rows, allRows);
    }
    TensorShelf::requireShape(scales, {count, extentOf(scales, 1), extentOf(scales, 2)});
    const PackingRule rule = ruleFor(scales, all, extentOf(scales, 1), extentOf(scales, 2));
    all.scales = floatPlane(scales, PlaneOrder::Rows, count * extentOf(scales, 1));
    cutIntoBlocks(all, rule);
    const std::optional<Entry> inputScales = takeAny(name, {"_activation_scale"});
    const std::vector<float> fixed = inputScales ? scalesOf(*inputScales, count) : std::vector<float>();

    std::vector<HostMatrix> experts;
    for (int index = 0; index < count; ++index) {
        PackedWeights own = all;
        own.codes = shareOf(all.codes, index, count);
        own.scales = shareOf(all.scales, index, count);
        experts.push_back(declare(own, rule.inputs, fixed.empty() ? std::nullopt : std::optional(fixed[index])));
    }
    return experts;
}

std::optional<TensorShelf::Entry> PackedReader::takeAny(const std::string& start,
                                                        std::initializer_list<const char*> endings) {
    for (const char* ending : endings) {
        if (m_shelf.has(start + ending)) return m_shelf.take(start + ending);
    }
    return {};
}

// The rule comes back with the sides of this matrix's blocks.
PackingRule PackedReader::ruleFor(const Entry& scales, const PackedWeights& weights, int64_t scaleRows,
                                  int64_t scaleColumns) const {
    const WeightPlane& codes = weights.codes;
    std::optional<PackingRule> found;
    for (PackingRule rule : m_quantization.rules.empty() ? std::vector<PackingRule>(1) : m_quantization.rules) {
        // An I8 may hold a narrower code.
        if (rule.isFloat != holdsFloats(codes) || (rule.bits != codes.bits && codes.type != CellType::Signed)) continue;
        rule.blockRows = blockSide(weights.rows, scaleRows, rule.blockRows);
        rule.blockColumns = blockSide(weights.columns, scaleColumns, rule.blockColumns);
        if (rule.blockRows == 0 || rule.blockColumns == 0) continue;
        if (!found) found = rule;
        if (found->blockRows != rule.blockRows || found->blockColumns != rule.blockColumns ||
            found->hasZeroPoints != rule.hasZeroPoints) {
            TensorShelf::refuse(scales, "fits several schemes of config.json, and KVScope cannot tell which is meant");
        }
        if (found->inputs != rule.inputs) found->inputs = {"types that differ by layer"};
    }
    if (found) return *found;
    TensorShelf::refuse(scales,
                        std::format("has the shape [{:.200}], which fits no scheme of config.json for {} by {} weights",
                                    joined(scales.tensor->shape, ", "), weights.rows, weights.columns));
}

HostMatrix PackedReader::declare(const PackedWeights& weights, InputScheme inputs, std::optional<float> inputScale) {
    m_codeWords.insert(std::format("{}{}", holdsFloats(weights.codes) ? "fp" : "int", weights.codes.bits));
    if (inputs.words.empty()) return HostMatrix(weights);
    m_inputWords.insert(inputs.words);
    if (inputs.rounding.type == RoundedType::Kept || (inputs.isStatic && !inputScale)) m_roundsAllInputs = false;
    if (inputs.isStatic) inputs.rounding.fixedScale = inputScale.value_or(0);
    return HostMatrix(weights, inputs.rounding);
}

bool PackedReader::isIdle(const Entry& entry) const {
    const size_t leaf = entry.name.rfind('.') + 1;
    if (!m_layers.contains(entry.name.substr(0, leaf))) return false;
    const std::string_view ending = std::string_view(entry.name).substr(leaf);
    if (ending == "weight_shape" || ending == "input_zero_point" || ending == "input_global_scale") return true;
    // AutoGPTQ gives every layer a bias, and compressed-tensors once stored the zero points of symmetric grids.
    return (ending == "bias" || ending == "weight_zero_point") &&
           std::ranges::all_of(entry.tensor->bytes, [](std::byte each) { return each == std::byte{}; });
}

bool PackedReader::declaresInputs() const {
    return !m_inputWords.empty() && m_roundsAllInputs;
}

std::string PackedReader::note() const {
    if (m_codeWords.empty() && m_quantization.rules.empty()) return {};
    if (m_codeWords.empty()) {
        return std::format(
            "config.json declares {} quantization, but the weights are floats, so neither they nor the activations are "
            "quantized here.",
            m_quantization.name);
    }
    const std::string method =
        m_quantization.name.empty() || m_quantization.method == Packing::Fp8 ? "" : " (" + m_quantization.name + ")";
    const std::string note = std::format("The weights are stored as {}{}, and the reference runs on them too.",
                                         joined(m_codeWords, " and "), method);
    if (m_inputWords.empty()) return note;
    return std::format("{} The checkpoint also quantizes activations, to {}. {}", note, joined(m_inputWords, " and "),
                       m_roundsAllInputs ? "Only formats with +weights=checkpoint do that here."
                                         : "KVScope cannot do that, so it leaves them unquantized.");
}

}  // namespace kvscope
