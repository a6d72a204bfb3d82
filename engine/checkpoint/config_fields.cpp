#include "engine/checkpoint/config_fields.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <format>

#include "engine/support/input_error.h"
#include "engine/support/json_file.h"

namespace kvscope {
namespace {

using Json = nlohmann::json;

bool isNumberIn(const Json& value, double least, double most) {
    return value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
}

bool isWholeIn(const Json& value, int least, int most) {
    return isNumberIn(value, least, most) && std::floor(value.get<double>()) == value.get<double>();
}

}  // namespace

ConfigFields::ConfigFields(const std::filesystem::path& path) : ConfigFields(readJsonFile(path), path.string()) {}

ConfigFields::ConfigFields(Json object, std::string source)
    : m_object(std::make_shared<Json>(std::move(object))), m_source(std::move(source)) {
    if (!m_object->is_object()) throw InputError("{} is not a JSON object. Repair it or get it again.", m_source);
}

const Json& ConfigFields::field(const std::string& key) const {
    static const Json absent;
    const auto found = m_object->find(key);
    return found == m_object->end() ? absent : *found;
}

bool ConfigFields::mentions(const std::string& key) const {
    return m_object->contains(key);
}

bool ConfigFields::has(const std::string& key) const {
    return !field(key).is_null();
}

bool ConfigFields::equals(const std::string& key, std::string_view json) const {
    return field(key) == parseJson(json, key);
}

std::vector<std::string> ConfigFields::keys() const {
    std::vector<std::string> keys;
    for (const auto& [key, value] : m_object->items()) {
        if (!value.is_null()) keys.push_back(key);
    }
    return keys;
}

int ConfigFields::whole(const std::string& key, int least, int most, std::optional<int> fallback) const {
    if (!has(key) && fallback) return *fallback;
    if (!isWholeIn(field(key), least, most)) refuseValue(key, std::format("a whole number from {} to {}", least, most));
    return field(key).get<int>();
}

double ConfigFields::number(const std::string& key, double least, double most, std::optional<double> fallback) const {
    if (!has(key) && fallback) return *fallback;
    if (!isNumberIn(field(key), least, most)) refuseValue(key, std::format("a number from {:g} to {:g}", least, most));
    return field(key).get<double>();
}

bool ConfigFields::flag(const std::string& key, bool fallback) const {
    if (!has(key)) return fallback;
    if (!field(key).is_boolean()) refuseValue(key, "true or false");
    return field(key).get<bool>();
}

std::string ConfigFields::text(const std::string& key, const std::optional<std::string>& fallback) const {
    if (!has(key) && fallback) return *fallback;
    if (!field(key).is_string()) refuseValue(key, "a name in quotes");
    return field(key).get<std::string>();
}

std::vector<std::string> ConfigFields::texts(const std::string& key) const {
    const Json& list = field(key);
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
        refuseValue(key, "a list of names");
    }
    return list.get<std::vector<std::string>>();
}

std::vector<int> ConfigFields::wholes(const std::string& key) const {
    std::vector<int> numbers;
    for (const Json& item : field(key)) {  // null has no items, and a number is its own only item
        if (!isWholeIn(item, INT_MIN, INT_MAX)) refuseValue(key, "a whole number or a list of them");
        numbers.push_back(item.get<int>());
    }
    return numbers;
}

ConfigFields ConfigFields::object(const std::string& key) const {
    if (has(key) && !field(key).is_object()) refuseValue(key, "an object");
    ConfigFields inner = *this;
    inner.m_object = std::make_shared<Json>(has(key) ? field(key) : Json::object());
    inner.m_keyPrefix += key + ".";
    return inner;
}

ConfigFields ConfigFields::withDefaults(std::string_view json) const {
    const Json defaults = parseJson(json, "the family's defaults");
    auto all = std::make_shared<Json>(*m_object);
    for (const auto& [key, value] : defaults.items()) {
        if (value.is_object() ? !has(key) : !mentions(key)) (*all)[key] = value;
    }
    ConfigFields filled = *this;
    filled.m_object = std::move(all);
    return filled;
}

std::string ConfigFields::describe(const std::string& key) const {
    constexpr size_t longestShown = 80;
    std::string value = mentions(key) ? field(key).dump(-1, ' ', /*ensure_ascii=*/true) : "missing";
    if (value.size() > longestShown) value = value.substr(0, longestShown) + "...";
    return std::format("In {}, {}{:.80} is {}", m_source, m_keyPrefix, key, value);
}

void ConfigFields::refuseValue(const std::string& key, std::string_view expected) const {
    throw InputError("{}, but it must be {}. Correct the file or use another model.", describe(key), expected);
}

void ConfigFields::refuseOption(const std::string& key, std::string_view advice) const {
    throw InputError("{}, which KVScope does not implement. {}", describe(key), advice);
}

}  // namespace kvscope
