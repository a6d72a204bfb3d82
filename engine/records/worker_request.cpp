#include "engine/records/worker_request.h"

#include <algorithm>

#include "engine/support/input_error.h"

namespace kvscope {

EarlierRun earlierRun(const RunResults& run) {
    const RunStart& start = run.start.value();
    if (start.isDump()) throw InputError("This run is of a dump, and that needs a model. Run a comparison instead.");
    const RunOrigin& origin = start.origin;
    std::vector<std::string> lanes = origin.lanes;
    if (lanes.empty()) std::ranges::transform(start.lanes, std::back_inserter(lanes), &LaneInfo::name);
    CompareRequest request;
    request.model = origin.model.empty() ? start.model : origin.model;
    request.modelHash = start.modelHash;
    request.reference = lanes.front();
    request.formats.assign(lanes.begin() + 1, lanes.end());
    request.ctx = start.ctx;
    request.windows = start.windows;
    // The run may have come from a machine with a GPU to one without.
    request.device = {origin.device == "cpu" && !start.recording ? "cpu" : "auto",
                      origin.compute == start.compute ? origin.compute : "", start.recording ? 0 : origin.threads,
                      start.pageTokens};
    return {request, start.layers, run.tokens.empty() ? std::vector<int32_t>() : run.tokens.front().tokens};
}

TensorRequest tensorRequest(const RunResults& run, int layer, int head, int window, int position) {
    const EarlierRun earlier = earlierRun(run);
    if (run.tokens.empty()) {
        throw InputError(
            "This run was saved without its text, so its tensors cannot be computed again. Repeat the run.");
    }
    const auto found = std::ranges::find(run.tokens, window, &WindowTokens::window);
    if (found == run.tokens.end()) throw InputError("The run did not reach window {}. Choose an earlier one.", window);
    TensorRequest request{earlier, layer, head, window, position, found->tokens, {}};
    const auto& heads = run.values.at(layer).heads;
    if (!run.partial() && head < std::ssize(heads)) request.keyPeaks = heads.at(head)[Keys].channelPeaks;
    return request;
}

}  // namespace kvscope
