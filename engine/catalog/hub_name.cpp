#include "engine/catalog/hub_name.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "engine/gguf/file_names.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr size_t longestNamePart = 96;

bool isNamePart(std::string_view part) {
    const auto isWordLetter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    const auto isAllowed = [&](char letter) { return isWordLetter(letter) || letter == '-' || letter == '.'; };
    return !part.empty() && part.size() <= longestNamePart && std::ranges::all_of(part, isAllowed) &&
           isWordLetter(part.front()) && isWordLetter(part.back()) && !part.contains("--") && !part.contains("..");
}

bool isRepositoryName(std::string_view name) {
    const size_t slash = name.find('/');
    if (slash == std::string_view::npos) return isNamePart(name);
    return isNamePart(name.substr(0, slash)) && isNamePart(name.substr(slash + 1));
}

// The name becomes a path in the cache, and may come from a server.
bool staysInItsFolder(std::string_view file) {
    const auto isPlain = [](auto part) { return !part.empty() && part.front() != '.'; };
    return std::ranges::all_of(std::views::split(file, '/'), isPlain) &&
           std::ranges::none_of(file, [](unsigned char letter) { return letter < ' ' || letter == '\\'; });
}

}  // namespace

bool HubName::isGguf() const {
    return !file.empty() || !tag.empty() || lowerCase(repository).ends_with("gguf");
}

std::vector<std::string> HubName::modelsAmong(const std::vector<std::string>& files) const {
    if (!file.empty()) return {file};
    std::vector<std::string> models = ggufModelsAmong(files, tag);
    std::erase_if(models, std::not_fn(staysInItsFolder));
    return models;
}

std::optional<HubName> parseHubName(const std::string& name) {
    size_t end = name.find(':');
    if (end == std::string::npos && hasGgufEnding(name)) {
        end = name.find('/', name.find('/') + 1);
        if (end == std::string::npos) return {};  // a path, far more likely than a repository
    }
    HubName parsed{name.substr(0, end)};
    if (!isRepositoryName(parsed.repository)) return {};
    if (end == std::string::npos) return parsed;
    const std::string choice = name.substr(end + 1);
    if (choice.empty() || !staysInItsFolder(choice)) return {};
    (hasGgufEnding(choice) ? parsed.file : parsed.tag) = choice;
    return parsed;
}

}  // namespace kvscope
