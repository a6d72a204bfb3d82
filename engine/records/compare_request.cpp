#include "engine/records/compare_request.h"

#include <limits>

#include "engine/records/valid_utf8.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"

namespace kvscope {
namespace {

using nlohmann::json;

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

// All but the formats. A number comes with its range.
void forEachField(auto& request, const auto& visitText, const auto& visitNumber) {
    constexpr int anyCount = std::numeric_limits<int>::max();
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
        if (!fields.contains(key)) return;
        const json& value = fields.at(key);
        if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > most) {
            throw InputError("The request's {} must be a whole number from {} to {}.", key, least, most);
        }
        number = value.get<int>();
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

}  // namespace

std::string encodeRequest(const CompareRequest& request) {
    json fields;
    forEachField(
        request, [&](const char* key, const std::string& text) { fields[key] = encodeText(text); },
        [&](const char* key, int number, int /*least*/, int /*most*/) { fields[key] = number; });
    json& formats = fields["formats"] = json::array();
    for (const std::string& format : request.formats) formats.push_back(encodeText(format));
    return fields.dump();
}

CompareRequest decodeRequest(std::string_view line) {
    try {
        const json fields = parseJson(line, "The request");
        CompareRequest request = requestFrom(fields.get_ref<const json::object_t&>());
        requireChoices(request);
        return request;
    } catch (const json::exception& error) {
        throw InputError("The request is malformed ({}). Use a window and a worker of one version.", error.what());
    }
}

}  // namespace kvscope
