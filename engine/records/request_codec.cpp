#include <limits>

#include "engine/records/remote_request.h"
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

std::string decodeText(const json& text) {
    if (!text.is_array()) return text.get<std::string>();
    const std::vector<int> bytes = decodeNumbers(text, "byte", 0, std::numeric_limits<uint8_t>::max());
    return {bytes.begin(), bytes.end()};
}

// All but the formats. A number comes with its range.
void forEachField(auto& request, const auto& visitText, const auto& visitNumber) {
    visitText("model", request.model);
    visitText("model_hash", request.modelHash);
    visitText("text", request.textPath);
    visitText("tokens", request.tokensPath);
    visitText("reference", request.reference);
    visitText("device", request.device.device);
    visitText("compute", request.device.compute);
    visitNumber("ctx", request.ctx, 0, largestCtx);
    visitNumber("windows", request.windows, 0, anyCount);
    visitNumber("chunk", request.chunk, 0, anyCount);
    visitNumber("shard", request.shard.index, 0, mostShards);
    visitNumber("shards", request.shard.count, 1, mostShards);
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
    if (fields.contains("resumed_windows")) {
        const std::vector<int> windows = decodeNumbers(fields.at("resumed_windows"), "resumed_windows", 0, anyCount);
        if (windows.size() != 2) throw InputError("The request's resumed_windows must be two numbers.");
        request.resumption = {windows.front(), windows.back()};
    }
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
    if (const auto& resumed = request.resumption) fields["resumed_windows"] = {resumed->first, resumed->knownEnd};
    json& formats = fields["formats"] = json::array();
    for (const std::string& format : request.formats) formats.push_back(encodeText(format));
    return fields;
}

json jsonOf(const EarlierRun& run, std::string_view kind, const json::object_t& own) {
    json fields = jsonOf(run.request);
    fields.update(own);
    fields["kind"] = kind;
    fields["first_ids"] = run.firstWindow;
    json& layers = fields["layers"] = json::array();
    for (const LayerInfo& layer : run.layers) {
        layers.push_back(
            {layer.queryHeads, layer.kvHeads, layer.headDim, layer.window, layer.kvSource + 1, layer.isLatent ? 1 : 0});
    }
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

json jsonOf(const LanesRequest& request) {
    return jsonOf(request.run, "lanes",
                  {{"mends", request.mends},
                   {"text_name", encodeText(request.text)},
                   {"ids", request.tokens},
                   {"names_tokens", request.namesTokens}});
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

json jsonOf(const RecallRequest& request) {
    return jsonOf(request.run, "recall", {{"contexts", request.sizes.contexts}, {"trials", request.sizes.trials}});
}

void forEachDumpField(auto& dump, const auto& visitPaths, const auto& visitText) {
    visitPaths("paths", dump.paths);
    visitPaths("dequantized", dump.dequantizedPaths);
    visitText("layout", dump.layout);
    visitText("cache_layout", dump.cacheLayout);
    visitText("dump_layers", dump.layers);
    visitText("stored_as", dump.storedAs);
}

json jsonOf(const InspectRequest& request) {
    CompareRequest shared;
    shared.formats = request.formats;
    shared.device = request.device;
    json fields = jsonOf(shared);
    fields.update({{"kind", "inspect"}, {"head_dim", request.dump.headDim}});
    const auto writePaths = [&](const char* key, const std::vector<std::string>& paths) {
        std::ranges::transform(paths, std::back_inserter(fields[key] = json::array()), encodeText);
    };
    forEachDumpField(request.dump, writePaths,
                     [&](const char* key, const std::string& text) { fields[key] = encodeText(text); });
    return fields;
}

InspectRequest inspectRequestFrom(const json& fields, const CompareRequest& shared) {
    InspectRequest request{{}, shared.formats, shared.device};
    const auto readPaths = [&](const char* key, std::vector<std::string>& paths) {
        for (const json& path : fields.value(key, json::array_t())) paths.push_back(decodeText(path));
    };
    forEachDumpField(request.dump, readPaths,
                     [&](const char* key, std::string& text) { text = decodeText(fields.value(key, json(""))); });
    request.dump.headDim = decodeNumber(fields.value("head_dim", json(0)), "head_dim", 0, largestHeadDim);
    return request;
}

json jsonOf(const CompareRequest& request, std::string_view kind, const json::object_t& own) {
    json fields = jsonOf(request);
    fields.update(own);
    fields["kind"] = kind;
    return fields;
}

json jsonOf(const AttributionRequest& request) {
    return jsonOf(request.run, "attribution", {{"lanes", request.lanes}, {"ids", request.windows}});
}

json jsonOf(const TuneRequest& tune) {
    return jsonOf(tune.request, "tune",
                  {{"engine", encodeText(tune.goal.engine)},
                   {"bits", tune.goal.bitsPerValue},
                   {"bytes_per_token", tune.goal.bytesPerToken},
                   {"memory_of", encodeText(tune.goal.memoryOf)},
                   {"max_kl", tune.goal.klLimit},
                   {"ids", tune.windows},
                   {"folder", encodeText(tune.scalesFolder)}});
}

json jsonOf(const CalibrateRequest& calibrate) {
    return jsonOf(calibrate.request, "calibrate", {{"folder", encodeText(calibrate.folder)}});
}

json jsonOf(const AuditRequest& audit) {
    return jsonOf(audit.request, "audit", {{"with_text", audit.withText}});
}

TokenWindows windowsFrom(const json& list, int ctx) {
    TokenWindows windows;
    for (const json& window : list.get_ref<const json::array_t&>()) {
        windows.push_back(decodeNumbers(window, "token id", 0, anyCount));
        if (ctx == 0 || std::ssize(windows.back()) != ctx) throw InputError("The request's ids must fill each window.");
    }
    return windows;
}

AttributionRequest attributionRequestFrom(const json& fields, const EarlierRun& run) {
    const auto lastLane = static_cast<int>(run.request.formats.size());
    AttributionRequest request{run, decodeNumbers(fields.at("lanes"), "lane", 1, lastLane),
                               windowsFrom(fields.at("ids"), run.request.ctx)};
    if (request.lanes.empty() || request.windows.empty()) throw InputError("The request names no lanes or no ids.");
    return request;
}

TuneRequest tuneRequestFrom(const json& fields, const CompareRequest& request) {
    const auto text = [&](const char* key) { return decodeText(fields.value(key, json(""))); };
    const auto amount = [&](const char* key) {
        const double value = fields.value(key, 0.0);
        return value >= 0 ? value : throw InputError("The request's {} must not be negative.", key);
    };
    return {request,
            {text("engine"), amount("bits"), amount("bytes_per_token"), text("memory_of"), amount("max_kl")},
            windowsFrom(fields.value("ids", json::array()), request.ctx),
            text("folder")};
}

EarlierRun earlierRunFrom(const json& fields, const CompareRequest& request) {
    EarlierRun run{request, {}, decodeNumbers(fields.value("first_ids", json::array()), "token id", 0, anyCount)};
    if (!run.firstWindow.empty() && std::ssize(run.firstWindow) != request.ctx)
        throw InputError("The request's first_ids must fill one window.");
    for (const json& layer : fields.at("layers").get_ref<const json::array_t&>()) {
        std::vector<int> sizes = decodeNumbers(layer, "layer size", 0, largestCtx);
        if (sizes.size() < 4 || sizes.size() > 6 || (sizes[1] > 0 && (sizes[0] == 0 || sizes[2] == 0))) {
            throw InputError("The request's layers must each have query heads, KV heads, a head size and a window.");
        }
        sizes.resize(6);
        run.layers.push_back({sizes[0], sizes[1], sizes[2], sizes[3], sizes[4] - 1, sizes[5] != 0});
    }
    if (std::ranges::none_of(run.layers, &LayerInfo::ownsCache))
        throw InputError("The request names no layers with KV heads.");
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

LanesRequest lanesRequestFrom(const json& fields, const EarlierRun& run) {
    LanesRequest request{run, decodeNumbers(fields.at("mends"), "mends", -1, mostFormats),
                         decodeText(fields.at("text_name")), decodeNumbers(fields.at("ids"), "token id", 0, anyCount),
                         fields.at("names_tokens").get<bool>()};
    if (request.tokens.empty() || std::ssize(request.tokens) != int64_t{run.request.ctx} * run.request.windows)
        throw InputError("The request's ids must fill its windows.");
    if (request.mends.size() != run.request.formats.size())
        throw InputError("The request's mends must have an entry for each format.");
    return request;
}

WorkerRequest workerRequestFrom(const json& fields) {
    CompareRequest request = requestFrom(fields.get_ref<const json::object_t&>());
    requireChoices(request);
    const std::string kind = fields.value("kind", "compare");
    if (kind == "compare") return request;
    if (kind == "estimate") return EstimateRequest{request};
    if (kind == "attribution") return attributionRequestFrom(fields, earlierRunFrom(fields, request));
    if (kind == "tune") return tuneRequestFrom(fields, request);
    if (kind == "calibrate") return CalibrateRequest{request, decodeText(fields.at("folder"))};
    if (kind == "audit") return AuditRequest{request, fields.value("with_text", false)};
    if (kind == "devices") return DevicesRequest{};
    if (kind == "tensor") return tensorRequestFrom(fields, earlierRunFrom(fields, request));
    if (kind == "lanes") return lanesRequestFrom(fields, earlierRunFrom(fields, request));
    if (kind == "prompt") {
        return PromptRequest{earlierRunFrom(fields, request), decodeText(fields.at("prompt")),
                             decodeNumber(fields.at("max_tokens"), "max_tokens", 1, mostReplyTokens)};
    }
    if (kind == "inspect") return inspectRequestFrom(fields, request);
    if (kind == "recall") {
        return RecallRequest{earlierRunFrom(fields, request),
                             {decodeNumbers(fields.at("contexts"), "context", smallestRecallCtx, largestCtx),
                              decodeNumber(fields.at("trials"), "trials", 1, mostRecallTrials)}};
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

std::string encodeRemoteRequest(const RemoteRequest& remote) {
    json fields = std::visit([](const auto& each) { return jsonOf(each); }, remote.request);
    fields["version"] = KVSCOPE_VERSION;
    for (const auto& [path, text] : remote.files)
        fields["files"].push_back(json::array({encodeText(path), encodeText(text)}));
    return fields.dump();
}

RemoteRequest decodeRemoteRequest(std::string_view line) {
    try {
        const json fields = parseJson(line, "The request");
        if (const std::string version = fields.value("version", KVSCOPE_VERSION); version != KVSCOPE_VERSION) {
            throw InputError(
                "The worker is KVScope {}, and the window is {:.40}. Install one version on both machines.",
                KVSCOPE_VERSION, version);
        }
        RemoteRequest remote{workerRequestFrom(fields), {}};
        for (const json& file : fields.value("files", json::array_t()))
            remote.files[decodeText(file.at(0))] = decodeText(file.at(1));
        return remote;
    } catch (const json::exception& error) {
        throw InputError("The request is malformed ({}). Use a window and a worker of one version.", error.what());
    }
}

WorkerRequest decodeWorkerRequest(std::string_view line) {
    return decodeRemoteRequest(line).request;
}

}  // namespace kvscope
