#include "engine/support/json_file.h"

#include "engine/support/files.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr size_t largestJsonBytes = size_t{256} << 20;
constexpr int deepestNesting = 64;

// The library's own depth callback takes time quadratic in an array of objects.
bool nestsTooDeeply(std::string_view text) {
    int depth = 0;
    bool inString = false;
    for (size_t i = 0; i < text.size() && depth <= deepestNesting; ++i) {
        const char letter = text[i];
        if (letter == '"') inString = !inString;
        if (inString && letter == '\\') ++i;
        if (!inString && (letter == '[' || letter == '{')) ++depth;
        if (!inString && (letter == ']' || letter == '}')) --depth;
    }
    return depth > deepestNesting;
}

}  // namespace

nlohmann::json parseJson(std::string_view text, std::string_view source) {
    if (text.starts_with("version https://git-lfs")) {
        throw InputError("{} is a Git LFS pointer, not the file itself. Run 'git lfs pull' in its folder.", source);
    }
    if (nestsTooDeeply(text)) {
        throw InputError("{} nests deeper than {} levels. Check that it is the right file.", source, deepestNesting);
    }
    try {
        return nlohmann::json::parse(text);
    } catch (const nlohmann::json::exception& error) {
        const std::string_view reason = error.what();
        throw InputError("{} is not valid JSON ({:.200}). {}", source, reason.substr(reason.find("] ") + 2),
                         adviceToReplace(source, "Repair it or get it again."));
    }
}

nlohmann::json readJsonFile(const std::filesystem::path& path) {
    return parseJson(readTextFile(path, largestJsonBytes), path.string());
}

}  // namespace kvscope
