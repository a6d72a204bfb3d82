#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace kvscope {

// Both throw InputError for text that is not JSON or nests deeper than 64 levels. `source` names it in the message.
nlohmann::json parseJson(std::string_view text, std::string_view source);
nlohmann::json readJsonFile(const std::filesystem::path& path);

}  // namespace kvscope
