#include <limits>

#include "engine/records/valid_utf8.h"
#include "engine/records/worker_request.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"

namespace kvscope {
namespace {

using nlohmann::json;

constexpr int anyCount = std::numeric_limits<int>::max();
constexpr int largestSweepBatch = 1 << 16;

// A path need not be UTF-8, which a JSON string must be. Such text travels as an array of its bytes.
json encodeText(const std::string& text) {
    if (validUtf8(text) == text) return text;
    return std::vector<uint8_t>(text.begin(), text.end());
}

std::string decodeText(const json& text) {
    if (!text.is_array()) return text.get<std::string>();
    const auto bytes = text.get<std::vector<uint8_t>>();
    return {bytes.begin(), bytes.end()};
}

int decodeNumber(const json& value, std::string_view key, int least, int most) {
    if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > most) {
        throw InputError("The request's {} must be a whole number from {} to {}.", key, least, most);
    }
    return value.get<int>();
}

std::vector<int> decodeNumbers(const json& list, std::string_view key, int least, int most) {
    std::vector<int> numbers;
    for (const json& value : list.get_ref<const json::array_t&>())
        numbers.push_back(decodeNumber(value, key, least, most));
    return numbers;
}

// All but the formats. A number comes with its range.
void forEachField(auto& request, const auto& visitText, const auto& visitNumber) {
    visitText("model", request.model);
    visitText("text", request.textPath);
    visitText("tokens", request.tokensPath);
    visitText("reference", request.reference);
    visitText("device", request.device.device);
    visitText("compute", request.device.compute);
    visitNumber("ctx", request.ctx, 0, largestCtx);
    visitNumber("windows", request.windows, 0, anyCount);
    visitNumber("chunk", request.chunk, 0, anyCount);
    visitNumber("threads", request.device.threads, 0, mostThreads);
    visitNumber("page_size", request.device.pageTokens, 1, largestPageTokens);
}

// Fields that are left out keep their defaults.
CompareRequest requestFrom(const json::object_t& fields) {
    CompareRequest request;
    const auto readText = [&](const char* key, std::string& text) {
        if (fields.contains(key)) text = decodeText(fields.at(key));
    };
    const auto readNumber = [&](const char* key, int& number, int least, int most) {
        if (fields.contains(key)) number = decodeNumber(fields.at(key), key, least, most);
    };
    forEachField(request, readText, readNumber);
    if (fields.contains("formats")) {
        request.formats.clear();
        for (const json& format : fields.at("formats").get_ref<const json::array_t&>()) {
            request.formats.push_back(decodeText(format));
        }
    }
    return request;
}

void requireChoices(const CompareRequest& request) {
    const DeviceRequest& device = request.device;
    if (device.device != "auto" && device.device != "cpu" && device.device != "cuda") {
        throw InputError("The request's device must be auto, cpu or cuda.");
    }
    if (!device.compute.empty() && device.compute != "bf16" && device.compute != "f32") {
        throw InputError("The request's compute must be bf16 or f32.");
    }
    if (request.ctx > 0 && request.ctx < smallestCtx) {
        throw InputError("The request's ctx must be at least {}.", smallestCtx);
    }
    if (!request.textPath.empty() && !request.tokensPath.empty()) {
        throw InputError("The request names both a text and tokens. Give one of them.");
    }
}

json jsonOf(const CompareRequest& request) {
    json fields;
    forEachField(
        request, [&](const char* key, const std::string& text) { fields[key] = encodeText(text); },
        [&](const char* key, int number, int /*least*/, int /*most*/) { fields[key] = number; });
    json& formats = fields["formats"] = json::array();
    for (const std::string& format : request.formats) formats.push_back(encodeText(format));
    return fields;
}

json jsonOf(const EarlierRun& run, std::string_view kind, const json::object_t& own) {
    json fields = jsonOf(run.request);
    fields.update(own);
    fields["kind"] = kind;
    json& layers = fields["layers"] = json::array();
    for (const LayerInfo& layer : run.layers)
        layers.push_back({layer.queryHeads, layer.kvHeads, layer.headDim, layer.window});
    return fields;
}

json jsonOf(const TensorRequest& request) {
    return jsonOf(request.run, "tensor",
                  {{"layer", request.layer},
                   {"head", request.head},
                   {"window", request.window},
                   {"position", request.position},
                   {"ids", request.tokens},
                   {"key_peaks", request.keyPeaks}});
}

json jsonOf(const PromptRequest& request) {
    return jsonOf(request.run, "prompt", {{"prompt", encodeText(request.prompt)}, {"max_tokens", request.maxTokens}});
}

json jsonOf(const SweepRequest& request) {
    return jsonOf(request.run, "sweep", {{"contexts", request.contexts}, {"batches", request.batches}});
}

json jsonOf(const DevicesRequest& /*request*/) {
    return {{"kind", "devices"}};
}

json jsonOf(const EstimateRequest& estimate) {
    json fields = jsonOf(estimate.request);
    fields["kind"] = "estimate";
    return fields;
}

EarlierRun earlierRunFrom(const json& fields, const CompareRequest& request) {
    EarlierRun run{request, {}};
    for (const json& layer : fields.at("layers").get_ref<const json::array_t&>()) {
        const std::vector<int> sizes = decodeNumbers(layer, "layer size", 0, largestCtx);
        if (sizes.size() != 4 || sizes[0] * int64_t{sizes[1]} == 0 || sizes[2] == 0) {
            throw InputError("The request's layers must each have query heads, KV heads, a head size and a window.");
        }
        run.layers.push_back({sizes[0], sizes[1], sizes[2], sizes[3]});
    }
    if (run.layers.empty()) throw InputError("The request names no layers.");
    return run;
}

TensorRequest tensorRequestFrom(const json& fields, const EarlierRun& run) {
    const auto number = [&](const char* key, int count) { return decodeNumber(fields.at(key), key, 0, count - 1); };
    const int layer = number("layer", static_cast<int>(run.layers.size()));
    TensorRequest request{run,
                          layer,
                          number("head", run.layers[layer].kvHeads),
                          number("window", anyCount),
                          number("position", run.request.ctx),
                          decodeNumbers(fields.at("ids"), "token id", 0, anyCount),
                          fields.at("key_peaks").get<std::vector<float>>()};
    if (std::ssize(request.tokens) != run.request.ctx) throw InputError("The request's ids must fill one window.");
    return request;
}

WorkerRequest workerRequestFrom(const json& fields) {
    CompareRequest request = requestFrom(fields.get_ref<const json::object_t&>());
    requireChoices(request);
    const std::string kind = fields.value("kind", "compare");
    if (kind == "compare") return request;
    if (kind == "estimate") return EstimateRequest{request};
    if (kind == "devices") return DevicesRequest{};
    if (kind == "tensor") return tensorRequestFrom(fields, earlierRunFrom(fields, request));
    if (kind == "prompt") {
        return PromptRequest{earlierRunFrom(fields, request), decodeText(fields.at("prompt")),
                             decodeNumber(fields.at("max_tokens"), "max_tokens", 1, mostReplyTokens)};
    }
    if (kind == "sweep") {
        return SweepRequest{earlierRunFrom(fields, request),
                            decodeNumbers(fields.at("contexts"), "context", 1, largestCtx),
                            decodeNumbers(fields.at("batches"), "batch", 1, largestSweepBatch)};
    }
    throw InputError("The worker knows no request '{:.40}'. Use a window and a worker of one version.", kind);
}

}  // namespace

std::string encodeWorkerRequest(const WorkerRequest& request) {
    return std::visit([](const auto& each) { return jsonOf(each).dump(); }, request);
}

WorkerRequest decodeWorkerRequest(std::string_view line) {
    try {
        return workerRequestFrom(parseJson(line, "The request"));
    } catch (const json::exception& error) {
        throw InputError("The request is malformed ({}). Use a window and a worker of one version.", error.what());
    }
}

}  // namespace kvscope
