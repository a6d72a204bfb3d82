#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope::tokenizer {

// Eight times the largest vocabulary in use. Tables are indexed by id.
constexpr int32_t largestTokenId = (1 << 21) - 1;

// A value in tokenizer.json and its place there. A value of the wrong kind throws InputError with that place.
class Setting {
public:
    Setting(const nlohmann::json& root, std::string file);

    // A missing member reads as null.
    Setting operator[](std::string_view key) const;
    std::vector<Setting> elements() const;

    bool isSet() const;
    const std::string& text() const;
    const std::string& character() const;
    bool flag() const;
    bool flag(bool byDefault) const { return isSet() ? flag() : byDefault; }
    int32_t integer() const;  // from 0 to largestTokenId
    double number() const;
    const nlohmann::json& json() const { return *m_value; }

    // The parts of a component in their order, with each "Sequence" opened. None for null.
    std::vector<Setting> steps(std::string_view sequenceKey) const;

    // `fault` continues a sentence that starts with the place.
    [[noreturn]] void refuseAsMalformed(std::string_view fault) const;
    [[noreturn]] void refuseAsUnimplemented(std::string_view what) const;
    [[noreturn]] void refuseValue() const;

private:
    Setting child(const nlohmann::json& value, std::string place) const;
    void require(bool holds, std::string_view kind) const;

    const nlohmann::json* m_value;
    std::string m_file;
    std::string m_place;
};

// A value as JSON, cut to a length that suits a message.
std::string excerpt(const nlohmann::json& value);
std::string inQuotes(std::string_view text);

}  // namespace kvscope::tokenizer
