#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace kvscope {

// An object of a config file. Each reader checks type and range, and throws an InputError that names the field.
// A field that is absent or null gives the fallback; without a fallback it is required.
class ConfigFields {
public:
    explicit ConfigFields(const std::filesystem::path& path);
    ConfigFields(nlohmann::json object, std::string source);

    bool mentions(const std::string& key) const;  // null counts
    bool has(const std::string& key) const;       // null does not
    bool equals(const std::string& key, std::string_view json) const;
    std::vector<std::string> keys() const;  // of the fields that are not null

    int whole(const std::string& key, int least, int most, std::optional<int> fallback = {}) const;
    double number(const std::string& key, double least, double most, std::optional<double> fallback = {}) const;
    bool flag(const std::string& key, bool fallback) const;
    std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
    std::vector<std::string> texts(const std::string& key) const;
    std::vector<int> wholes(const std::string& key) const;  // a lone number is a list of one
    ConfigFields object(const std::string& key) const;      // empty if absent

    // Fields that are left out come from this JSON object. So do those that are null, where it has an object.
    ConfigFields withDefaults(std::string_view json) const;

    // "In FILE, KEY is VALUE, but it must be `expected`."
    [[noreturn]] void refuseValue(const std::string& key, std::string_view expected) const;
    // "In FILE, KEY is VALUE, which KVScope does not implement. `advice`"
    [[noreturn]] void refuseOption(const std::string& key, std::string_view advice) const;

    const std::string& source() const { return m_source; }

private:
    const nlohmann::json& field(const std::string& key) const;
    std::string describe(const std::string& key) const;

    std::shared_ptr<const nlohmann::json> m_object;
    std::string m_source;
    std::string m_keyPrefix;
};

}  // namespace kvscope
