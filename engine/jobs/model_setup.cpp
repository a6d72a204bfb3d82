#include "engine/jobs/model_setup.h"

#include <algorithm>

#include "engine/support/input_error.h"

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

ModelSetup::ModelSetup(Job& job, const std::string& model, std::vector<Format> formats, const DeviceRequest& device)
    : m_job(job),
      m_formats(std::move(formats)),
      m_source(model, job.downloadProgress()),
      m_description(readModelDescription(m_source.fetch(ModelPart::Config))),
      m_pageTokens(device.pageTokens),
      m_device(openDevice(device)) {}

PassPlan ModelSetup::plan(const CacheDemand& demand) const {
    std::vector<CacheShape> lanes;
    for (const Format& format : m_formats) {
        lanes.push_back(
            shapeCache(format, m_description.layers, m_device.compute, m_pageTokens, demand.longestSequence));
    }
    return planPass(m_description, std::move(lanes), demand, m_device.compute, backend().info());
}

void ModelSetup::requireRoomFor(const PassPlan& plan, double statisticsBytes, std::string advice) {
    m_needs = {{"the caches", cacheBytesOf(plan)},
               {"activations", workingBytesOf(plan, m_description)},
               {"statistics", statisticsBytes}};
    m_memoryAdvice = std::move(advice);
    requireMemory(backend(), m_needs, m_memoryAdvice);
    if (plan.longestSequence() > largestCtx) {
        throw InputError("{} tokens of context are more than the limit of {}. {}", plan.longestSequence(), largestCtx,
                         m_memoryAdvice);
    }
}

Model ModelSetup::loadModel() {
    Checkpoint checkpoint = openCheckpoint(m_source.fetch(ModelPart::Weights), m_description);
    if (!checkpoint.warning.empty()) m_device.notes.push_back(checkpoint.warning);
    if (backend().info().copiesWeights) {
        m_needs.push_back({"the weights", static_cast<double>(weightBytesOf(checkpoint))});
        requireMemory(backend(), m_needs, m_memoryAdvice + " Or use --device cpu.");
    }
    m_job.beginActivity("Loading the model");
    return {backend(), std::move(checkpoint), [&](double fraction) { m_job.advance(fraction); }};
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
