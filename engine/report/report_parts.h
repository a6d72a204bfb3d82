#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "engine/records/metrics.h"

// What the reports of a comparison and of a bench share.
namespace kvscope {

std::string deviceLine(std::string_view device, std::string_view compute, int pageTokens);
std::string notesText(const std::vector<std::string>& notes);

// The library writes a number that is not finite as null.
using Json = nlohmann::ordered_json;

constexpr int schemaVersion = 1;

std::string documentOf(const Json& report);
const char* sideKey(Side side);
void put(Json& object, const Metric& metric, Json value);
void putRates(Json& object, const KernelTime& time);
// Scripts compare counts of bytes as integers.
Json wholeIfItIs(double number);

template <typename T>
Json orNull(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

}  // namespace kvscope
