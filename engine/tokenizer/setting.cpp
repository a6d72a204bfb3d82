#include "engine/tokenizer/setting.h"

#include <nlohmann/json.hpp>

#include <format>

#include "engine/support/input_error.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {

Setting::Setting(const nlohmann::json& root, std::string file) : m_value(&root), m_file(std::move(file)) {}

Setting Setting::child(const nlohmann::json& value, std::string place) const {
    Setting setting(value, m_file);
    setting.m_place = std::move(place);
    return setting;
}

Setting Setting::operator[](std::string_view key) const {
    static const nlohmann::json missing;
    require(m_value->is_object(), "an object");
    const auto member = m_value->find(key);
    return child(member == m_value->end() ? missing : *member,
                 std::format("{}{}{:.60}", m_place, m_place.empty() ? "" : ".", key));
}

std::vector<Setting> Setting::elements() const {
    require(m_value->is_array(), "an array");
    std::vector<Setting> all;
    for (const nlohmann::json& element : *m_value) {
        all.push_back(child(element, std::format("{}[{}]", m_place, all.size())));
    }
    return all;
}

bool Setting::isSet() const {
    return !m_value->is_null();
}

const std::string& Setting::text() const {
    require(m_value->is_string(), "a string");
    return m_value->get_ref<const std::string&>();
}

const std::string& Setting::character() const {
    require(!text().empty() && firstCharacter(text()).bytes == text().size(), "one character");
    return text();
}

bool Setting::flag() const {
    require(m_value->is_boolean(), "true or false");
    return m_value->get<bool>();
}

int32_t Setting::integer() const {
    require(m_value->is_number_unsigned() && m_value->get<uint64_t>() <= largestTokenId,
            std::format("a whole number from 0 to {}", largestTokenId));
    return m_value->get<int32_t>();
}

double Setting::number() const {
    require(m_value->is_number(), "a number");
    return m_value->get<double>();
}

std::vector<Setting> Setting::steps(std::string_view sequenceKey) const {
    constexpr size_t mostSteps = 64;
    std::vector<Setting> opened;
    std::vector<Setting> waiting;
    if (isSet()) waiting.push_back(*this);
    while (!waiting.empty()) {
        const Setting next = waiting.back();
        waiting.pop_back();
        if (next["type"].text() == "Sequence") {
            const std::vector<Setting> parts = next[sequenceKey].elements();
            waiting.insert(waiting.end(), parts.rbegin(), parts.rend());
        } else {
            opened.push_back(next);
        }
        if (opened.size() > mostSteps) refuseAsUnimplemented(std::format("more than {} steps", mostSteps));
    }
    return opened;
}

void Setting::require(bool holds, std::string_view kind) const {
    if (holds) return;
    refuseAsMalformed(isSet() ? std::format("must be {}, not {}", kind, excerpt(*m_value)) : "is missing");
}

void Setting::refuseAsMalformed(std::string_view fault) const {
    throw InputError("{} is not a valid tokenizer: {} {}. Repair the file or get it again.", m_file,
                     m_place.empty() ? "its content" : m_place, fault);
}

void Setting::refuseAsUnimplemented(std::string_view what) const {
    throw InputError(
        "{} has {} in {}, which KVScope does not implement. Tokenize the text with another tool and give the ids "
        "with --tokens.",
        m_file, what, m_place);
}

void Setting::refuseValue() const {
    refuseAsUnimplemented(excerpt(*m_value));
}

std::string excerpt(const nlohmann::json& value) {
    return std::format("{:.60}", value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::string inQuotes(std::string_view text) {
    return excerpt(text);
}

}  // namespace kvscope::tokenizer
