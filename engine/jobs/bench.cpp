#include "engine/jobs/bench.h"

#include <algorithm>

#include "engine/jobs/bench_layer.h"
#include "engine/jobs/bench_model.h"
#include "engine/jobs/model_setup.h"
#include "engine/records/trace.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr double mostTokens = 1 << 30;

// Each once.
std::vector<std::string> formatNamesOf(const BenchRequest& request, bool ofModel) {
    std::vector<std::string> names;
    const auto add = [&](const std::string& name) {
        if (std::ranges::count(names, name) == 0) names.push_back(name);
    };
    if (ofModel) add(request.reference);
    for (const std::string& format : request.formats) {
        add(format);
        for (const std::string& axes : request.variants) {
            if (isPlanFile(format))
                throw InputError("--also cannot change the plan {}. Put '{}' in a copy of it.", format, axes);
            add(format + (axes.starts_with('+') ? "" : "+") + axes);
        }
    }
    return names;
}

}  // namespace

BenchResults resultsOn(const Device& device, const BenchRequest& request) {
    const DeviceInfo& info = device.backend->info();
    return {info.name, info.timer, device.computeName(), request.device.pageTokens, device.notes, {}, request.ragged};
}

void sweep(const BenchRequest& request, size_t formats, BenchResults& results,
           const std::function<void(int batch, int ctx, int lane)>& addRows) {
    try {
        for (const int batch : request.batches) {
            for (const int ctx : request.contexts) {
                for (size_t lane = 0; lane < formats; ++lane) addRows(batch, ctx, static_cast<int>(lane));
            }
        }
    } catch (const std::exception& error) {
        if (results.rows.empty()) throw;
        results.cutShortBy = error.what();
        results.note("The run ended early, so the results are partial: " + results.cutShortBy);
    }
}

BenchResults bench(const BenchRequest& request, Job& job) {
    const bool ofModel = std::ranges::count(request.kernels, wholeModel) > 0;
    if (ofModel && request.kernels.size() > 1)
        throw InputError("--kernel model has a report of its own. Time the other kernels in another run.");
    if (ofModel && (!request.heads.empty() || request.window > 0))
        throw InputError("--kernel model runs the model that --model names, as it is. Leave out --heads and --window.");
    const std::vector<std::string> names = formatNamesOf(request, ofModel);
    const std::vector<Format> formats = parseFormats(names);
    const double tokens = static_cast<double>(std::ranges::max(request.batches)) *
                          roundUp(std::ranges::max(request.contexts), largestPageTokens);
    if (tokens > mostTokens)
        throw InputError("{} tokens are more than the limit of {}. {}", tokens, mostTokens, benchMemoryAdvice);
    if (job.trace() != nullptr) job.trace()->lanes = names;
    BenchResults results = ofModel ? benchModel(request, formats, job) : benchLayer(request, formats, job);
    if (std::ranges::any_of(formats, &WeightScheme::rounds, &Format::weights)) {
        results.note(
            ofModel
                ? "Weights are rounded anew for each product, so these times say nothing of quantized weights' speed."
                : "These kernels use no weights, so a format's weights change nothing here.");
    }
    return results;
}

}  // namespace kvscope
