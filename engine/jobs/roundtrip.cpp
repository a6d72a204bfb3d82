#include "engine/jobs/roundtrip.h"

#include "engine/cache/kv_cache.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/jobs/device.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"
#include "kernels/device_array.h"

namespace kvscope {
namespace {

constexpr std::array tensorNames{"k", "v"};

}  // namespace

bool roundtrip(const RoundtripRequest& request) {
    const Format format = parseFormat(request.format);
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
    const size_t size = inputs[Keys].size();
    const auto heads = static_cast<int>(shape[1]);
    const LayerDescription layer{.queryHeads = heads, .kvHeads = heads, .headDim = width / heads};
    const Scalar modelType = inputs[Keys].type == inputs[Values].type ? inputs[Keys].type : Scalar::F32;
    const CachePlan plan = planCache(shapeCache(format, {&layer, 1}, modelType, request.device.pageTokens, tokens),
                                     {1, tokens, tokens, tokens});
    const Device device = openDevice(request.device);
    Backend& backend = *device.backend;
    requireMemory(backend,
                  {{"the cache", static_cast<double>(plan.bytes()) + Workspace::bytesFor(plan)},
                   {"the tensors", static_cast<double>(2 * sizeof(float) * sideCount * size)}},
                  "Give fewer tokens.");

    const DeviceRows room(backend, Scalar::F32, static_cast<size_t>(sideCount) * tokens, width);
    const Rows keys = room.view(tokens, width);
    const LayerStep step{{keys, keys.slice(tokens, tokens)}, {}, {}, {}};
    for (const Side side : {Keys, Values})
        backend.upload(step.sides[side].data, valuesOf(inputs[side]).data(), size * sizeof(float));
    Workspace workspace(backend);
    KvCache cache(backend, plan, workspace, {});
    const Sequence sequence = cache.open();
    CacheObserver unobserved;
    cache.beginStep(std::array{Feed{sequence, tokens, tokens, true}});
    cache.runLayer(0, step, unobserved);
    cache.endStep();
    for (const Side side : {Keys, Values}) cache.readBack(0, sequence, side, 0, step.sides[side]);
    std::vector<float> restored(sideCount * size);
    backend.download(restored.data(), keys.data, restored.size() * sizeof(float));

    std::map<std::string, StoredTensor> outputs;
    for (const Side side : {Keys, Values}) {
        outputs[tensorNames[side]] = {"F32", shape, std::as_bytes(std::span(restored).subspan(side * size, size))};
    }
    writeSafetensors(request.outPath, outputs);
    for (size_t index = 0; index < restored.size(); ++index) {
        const HostTensor& input = inputs[index / size];
        if (bitCast<uint32_t>(restored[index]) != bitCast<uint32_t>(loadScalar(input.type, input.data, index % size)))
            return true;
    }
    return false;
}

}  // namespace kvscope
