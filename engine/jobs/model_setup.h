#pragma once

#include "engine/checkpoint/parameter_count.h"
#include "engine/forward/model.h"
#include "engine/forward/pass_plan.h"
#include "engine/jobs/device.h"
#include "engine/jobs/job.h"

namespace kvscope {

// Both throw InputError.
std::vector<Format> parseFormats(const std::vector<std::string>& names);
std::vector<Format> parseLanes(const std::string& reference, const std::vector<std::string>& others);

// A 16-bit model of so many layers with these query heads, KV heads and head size; without `heads`, the named model's
// config. Throws InputError.
ModelDescription describeShapeOrModel(const std::vector<int>& heads, int layers, const std::string& model, Job& job);

// What every job with a model starts with. Each step checks all it can, so that bad input is refused before the
// weights download or load.
class ModelSetup {
public:
    ModelSetup(Job& job, const std::string& model, std::vector<Format> formats, const DeviceRequest& device);

    const ModelDescription& description() const { return m_description; }
    const std::vector<Format>& formats() const { return m_formats; }
    const Device& device() const { return m_device; }
    Backend& backend() const { return *m_device.backend; }
    std::filesystem::path tokenizerFile() { return m_source.tokenizerFile(); }

    // Holds the tokenizer's config and the chat template, if the model has them.
    std::filesystem::path chatFolder() { return m_source.fetch(ModelPart::ChatFormat); }
    // For the user, beside the device's notes. Passes over an empty one.
    void note(const std::string& text) {
        if (!text.empty()) m_device.notes.push_back(text);
    }
    // Once the model is loaded.
    const std::string& modelHash() const { return m_modelHash; }
    const std::filesystem::path& weightsFolder() const { return m_weightsFolder; }

    // What formats take for the model's type: the checkpoint's, unless the run is asked to keep everything in f32.
    Scalar modelType() const { return m_modelType; }
    CacheShape shapeOf(const Format& format, int longestSequence) const;
    PassPlan plan(const CacheDemand& demand) const;
    // `statisticsBytes` is what the job needs besides the pass.
    void requireRoomFor(const PassPlan& plan, double statisticsBytes, std::string advice);
    // All that it would check for, the libraries included.
    std::vector<MemoryNeed> needsOf(const PassPlan& plan, double statisticsBytes) const;
    size_t freeBytesAtStart() const { return m_freeBytesAtStart; }
    // A warning about the weights joins the device's notes.
    Model loadModel();

    // Throws InputError for an id that the model does not have. `source` names where they came from.
    void requireKnown(std::span<const int32_t> tokens, std::string_view source) const;

private:
    std::vector<MemoryNeed> workingNeedsOf(const PassPlan& plan, double statisticsBytes) const;
    double leastWeightBytes() const;
    void requireRoomWithWeights(double weightBytes) const;
    int chooseResidentLayers(const WeightSizes& sizes);

    Job& m_job;
    std::vector<Format> m_formats;
    ModelSource m_source;
    ModelDescription m_description;
    Scalar m_modelType;
    int m_pageTokens;
    Device m_device;
    size_t m_freeBytesAtStart;
    std::vector<MemoryNeed> m_needs;
    std::string m_memoryAdvice;
    std::string m_modelHash;
    std::filesystem::path m_weightsFolder;
};

}  // namespace kvscope
