#include "engine/jobs/model_setup.h"

#include <algorithm>
#include <format>

#include "engine/jobs/model_hash.h"
#include "engine/records/lane_wording.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {

std::vector<Format> parseFormats(const std::vector<std::string>& names) {
    if (std::ssize(names) > mostFormats) {
        throw InputError("{} formats are more than the limit of {}. Use several runs.", names.size(), mostFormats);
    }
    std::vector<Format> formats;
    std::ranges::transform(names, std::back_inserter(formats), parseFormat);
    return formats;
}

std::vector<Format> parseLanes(const std::string& reference, const std::vector<std::string>& others) {
    std::vector<Format> formats = parseFormats(others);
    formats.insert(formats.begin(), parseFormat(reference));
    return formats;
}

ModelDescription describeShapeOrModel(const std::vector<int>& heads, int layers, const std::string& model, Job& job) {
    if (heads.empty()) return ModelSource(model, job.downloadProgress()).outline();
    if (heads.size() != 3 || heads[0] % heads[1] != 0 || heads[0] > mostHeads) {
        throw InputError(
            "--heads takes Q,KV,DIM, such as 32,8,128: at most {} query heads, a number of KV heads that divides them, "
            "and the head size.",
            mostHeads);
    }
    ModelDescription shape;
    shape.layers.assign(layers, {heads[0], heads[1], heads[2]});
    return shape;
}

ModelSetup::ModelSetup(Job& job, const std::string& model, std::vector<Format> formats, const DeviceRequest& device)
    : m_job(job),
      m_formats(std::move(formats)),
      m_source(model, job.downloadProgress()),
      m_description(readModelDescription(m_source.fetch(ModelPart::Config))),
      m_modelType(isExact(device.compute, m_formats.front().name) ? Scalar::F32 : m_description.type),
      m_pageTokens(device.pageTokens),
      m_device(openDevice(device)),
      m_freeBytesAtStart(backend().freeBytes()) {}

CacheShape ModelSetup::shapeOf(const Format& format, int longestSequence) const {
    return shapeCache(format, m_description.layers, m_modelType, m_pageTokens, longestSequence);
}

PassPlan ModelSetup::plan(const CacheDemand& demand) const {
    std::vector<CacheShape> lanes;
    lanes.reserve(m_formats.size());
    for (const Format& format : m_formats) lanes.push_back(shapeOf(format, demand.longestSequence));
    return planPass(m_description, std::move(lanes), demand, m_device.compute, backend().info());
}

void ModelSetup::requireRoomFor(const PassPlan& plan, double statisticsBytes, std::string advice) {
    m_needs = workingNeedsOf(plan, statisticsBytes);
    m_memoryAdvice = std::move(advice);
    requireMemory(backend(), m_needs, m_memoryAdvice);
    if (plan.longestSequence() > largestCtx) {
        throw InputError("{} tokens of context are more than the limit of {}. {}", plan.longestSequence(), largestCtx,
                         m_memoryAdvice);
    }
    requireRoomWithWeights(leastWeightBytes());
}

std::vector<MemoryNeed> ModelSetup::needsOf(const PassPlan& plan, double statisticsBytes) const {
    std::vector<MemoryNeed> needs = workingNeedsOf(plan, statisticsBytes);
    if (backend().info().copiesWeights) {
        const auto whole =
            static_cast<double>(m_description.bytesOfWeights(parameterCount(m_description, m_description.layers)));
        needs.push_back({"the weights", std::max(leastWeightBytes(), std::min(whole, roomBeside(backend(), needs)))});
    }
    needs.push_back(libraryNeed());
    return needs;
}

std::vector<MemoryNeed> ModelSetup::workingNeedsOf(const PassPlan& plan, double statisticsBytes) const {
    return {{"the caches", cacheBytesOf(plan)},
            {"activations", workingBytesOf(plan, m_description)},
            {"statistics", statisticsBytes}};
}

// Until the files are here, only the size of the embeddings is sure: layers may be packed, and may be streamed.
double ModelSetup::leastWeightBytes() const {
    return static_cast<double>(m_description.hiddenSize) * m_description.vocabularySize;
}

int ModelSetup::chooseResidentLayers(const WeightSizes& sizes) {
    requireRoomWithWeights(static_cast<double>(sizes.least()));
    const int resident = sizes.residentLayersIn(roomBeside(backend(), m_needs));
    const auto layers = static_cast<int>(sizes.layers.size());
    if (resident < layers) {
        note(std::format(
            "The weights ({}) do not fit in {}'s free memory, so {} of {} layers are read again for each step.",
            formatBytes(static_cast<double>(sizes.heldWith(layers))), backend().info().name, layers - resident,
            layers));
    }
    return resident;
}

void ModelSetup::requireRoomWithWeights(double weightBytes) const {
    if (!backend().info().copiesWeights) return;
    std::vector<MemoryNeed> needs = m_needs;
    needs.push_back({"the weights", weightBytes});
    requireMemory(backend(), std::move(needs), m_memoryAdvice + " Or use --device cpu.");
}

Model ModelSetup::loadModel() {
    const std::filesystem::path& folder = m_weightsFolder = m_source.fetch(ModelPart::Weights);
    Checkpoint checkpoint = openCheckpoint(folder, m_description);
    m_modelHash = modelHashOf(*checkpoint.stock);
    for (const Format& format : m_formats) {
        if (!format.weights.uses(WeightType::Checkpoint) || checkpoint.stock->declaresInputs()) continue;
        throw InputError(
            "{} asks for the checkpoint's quantization of activations, but it has none that KVScope can apply. "
            "Use weights=w8a8 or weights=fp8.",
            format.name);
    }
    note(checkpoint.warning);
    const WeightSizes sizes = weightSizesOf(checkpoint);
    // The config does not say which layers were left unpacked.
    if (m_description.bytesPerWeight > 0) {
        m_description.bytesPerWeight = static_cast<double>(sizes.heldWith(static_cast<int>(sizes.layers.size()))) /
                                       static_cast<double>(parameterCount(m_description, m_description.layers));
    }
    const int residentLayers = chooseResidentLayers(weightSizesOn(backend().info(), checkpoint));
    m_job.beginActivity("Loading the model");
    return {backend(), std::move(checkpoint), residentLayers, [&](double fraction) { m_job.advance(fraction); }};
}

void ModelSetup::requireKnown(std::span<const int32_t> tokens, std::string_view source) const {
    const int size = m_description.vocabularySize;
    const auto unknown = std::ranges::find_if(tokens, [&](int32_t token) { return token < 0 || token >= size; });
    if (unknown == tokens.end()) return;
    throw InputError(
        "Token id {} at index {} of {} is out of range: the model's vocabulary has ids 0 to {}. Use this model's own "
        "tokenizer.",
        *unknown, unknown - tokens.begin(), source, size - 1);
}

}  // namespace kvscope
