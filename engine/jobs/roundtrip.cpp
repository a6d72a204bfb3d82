#include "engine/jobs/roundtrip.h"

#include <algorithm>

#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/jobs/device.h"
#include "engine/jobs/layer_replay.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr std::array tensorNames{"k", "v"};

}  // namespace

bool roundtrip(const RoundtripRequest& request) {
    const Format format = parseFormat(request.format);
    requireCacheOnly(format, "roundtrip");
    if (!format.planned.empty()) {
        throw InputError("{} sets layers apart, but roundtrip has only one. Give one layer's format.", request.format);
    }
    requireOutputs({request.outPath}, {request.inPath});
    SafetensorsFile file(request.inPath);
    const std::array inputs{file.floats(tensorNames[Keys]), file.floats(tensorNames[Values])};
    const std::vector<int64_t>& shape = file.tensors().at(tensorNames[Keys]).shape;
    const std::vector<int64_t>& valueShape = file.tensors().at(tensorNames[Values]).shape;
    if (shape.size() != 3 || shape != valueShape || inputs[Keys].size() == 0) {
        throw InputError("In {}, k is [{}] and v is [{}]. Give both the shape [tokens, heads, dim], none of them 0.",
                         request.inPath, joined(shape, ", "), joined(valueShape, ", "));
    }
    const int tokens = inputs[Keys].rows;
    const int width = inputs[Keys].columns;
    const auto heads = static_cast<int>(shape[1]);
    const LayerDescription layer{.queryHeads = heads, .kvHeads = heads, .headDim = width / heads};
    const Scalar modelType = inputs[Keys].type == inputs[Values].type ? inputs[Keys].type : Scalar::F32;
    const CachePlan plan =
        planReplay(shapeCache(format, {&layer, 1}, modelType, request.device.pageTokens, tokens), tokens);
    const Device device = openDevice(request.device);
    requireMemory(*device.backend, {{"the cache and the tensors", replayBytesOf(plan)}}, "Give fewer tokens.");
    const HostSides given{valuesOf(inputs[Keys]), valuesOf(inputs[Values])};
    const HostSides restored = replay(*device.backend, plan, {}, given).sides;

    std::map<std::string, StoredTensor> outputs;
    bool changed = false;
    for (const Side side : {Keys, Values}) {
        outputs[tensorNames[side]] = {"F32", shape, std::as_bytes(std::span(restored[side]))};
        changed |= !std::ranges::equal(std::as_bytes(std::span(given[side])), std::as_bytes(std::span(restored[side])));
    }
    writeSafetensors(request.outPath, outputs);
    return changed;
}

}  // namespace kvscope
