#include "engine/report/report_parts.h"

#include <nlohmann/json.hpp>

#include <format>

#include "engine/report/terminal_text.h"

namespace kvscope {

std::string deviceLine(std::string_view device, std::string_view compute, int pageTokens) {
    return std::format("{}, {} compute, {}-token pages", device, compute, pageTokens);
}

std::string notesText(const std::vector<std::string>& notes) {
    std::string text;
    for (const std::string& note : notes) text += paragraph("Note: " + note);
    return text;
}

std::string documentOf(const Json& report) {
    return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

const char* sideKey(Side side) {
    return side == Keys ? "k" : "v";
}

void put(Json& object, const Metric& metric, Json value) {
    object[std::string(metric.key)] = std::move(value);
}

void putRates(Json& object, const KernelTime& time) {
    put(object, metrics::bandwidth, bandwidthOf(time));
    put(object, metrics::arithmeticRate, arithmeticRateOf(time));
    put(object, metrics::ceilingShare, ceilingShareOf(time));
}

Json wholeIfItIs(double number) {
    const bool whole = std::abs(number) < 0x1p53 && number == std::floor(number);
    return whole ? Json(static_cast<int64_t>(number)) : Json(number);
}

}  // namespace kvscope
