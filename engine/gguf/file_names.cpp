#include "engine/gguf/file_names.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr std::string_view ggufEnding = ".gguf";

struct SplitName {
    std::string stem;
    int part = 1;
    int parts = 0;  // 0 if the name has no such numbers
};

SplitName splitNameOf(std::string_view file) {
    constexpr std::string_view form = "-00000-of-00000";
    const std::string stem(file.substr(0, file.size() - ggufEnding.size()));
    const auto fits = [](char wanted, unsigned char letter) {
        return wanted == '0' ? std::isdigit(letter) != 0 : wanted == letter;
    };
    if (stem.size() < form.size()) return {stem};
    const size_t start = stem.size() - form.size();
    if (!std::ranges::equal(form, stem.substr(start), fits)) return {stem};
    return {stem.substr(0, start), std::stoi(stem.substr(start + 1)), std::stoi(stem.substr(stem.rfind('-') + 1))};
}

bool endsInTag(std::string_view stem, std::string_view tag) {
    if (!stem.ends_with(tag)) return false;
    stem.remove_suffix(tag.size());
    return tag.empty() || stem.empty() || std::isalnum(static_cast<unsigned char>(stem.back())) == 0;
}

}  // namespace

bool hasGgufEnding(std::string_view name) {
    return lowerCase(name).ends_with(ggufEnding);
}

std::vector<std::string> ggufPartsOf(const std::string& file) {
    const SplitName name = hasGgufEnding(file) ? splitNameOf(file) : SplitName{};
    if (name.parts <= 1) return {file};
    if (name.parts > mostGgufParts)
        throw InputError("{} is split into more than the limit of {} files. Merge them.", file, mostGgufParts);
    std::vector<std::string> parts;
    const std::string ending = file.substr(file.size() - ggufEnding.size());
    for (int part = 1; part <= name.parts; ++part)
        parts.push_back(std::format("{}-{:05}-of-{:05}{}", name.stem, part, name.parts, ending));
    return parts;
}

std::vector<std::string> ggufModelsAmong(std::span<const std::string> files, std::string_view tag) {
    std::vector<std::string> models;
    for (const std::string& file : files) {
        if (!hasGgufEnding(file)) continue;
        const SplitName name = splitNameOf(lowerCase(file));
        // A vision tower and the statistics for quantizing are published beside the model.
        const std::string last = std::filesystem::path(name.stem).filename();
        const bool isCompanion = last.contains("mmproj") || last.starts_with("imatrix") || last.ends_with("imatrix");
        if (name.part == 1 && !isCompanion && endsInTag(name.stem, lowerCase(tag))) models.push_back(file);
    }
    std::ranges::sort(models);
    return models;
}

std::vector<std::string> ggufFilesIn(const std::filesystem::path& folder, bool withSubfolders) {
    namespace fs = std::filesystem;
    std::vector<std::string> files;
    std::error_code unreadable;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, unreadable);
    for (; entry != fs::recursive_directory_iterator(); entry.increment(unreadable)) {
        if (!withSubfolders || entry.depth() > 0) entry.disable_recursion_pending();
        const std::string name = entry->path().filename();
        if (!name.starts_with('.') && hasGgufEnding(name) && entry->is_regular_file(unreadable))
            files.push_back(entry->path().lexically_relative(folder));
    }
    return files;
}

}  // namespace kvscope
