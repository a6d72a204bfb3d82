#include "engine/records/path_remover.h"

#include <algorithm>
#include <cstdlib>
#include <format>
#include <ranges>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

bool isAbsolutePath(std::string_view name) {
    return name.starts_with('/') || name.starts_with('~');
}

// For paths that the run does not know, such as those of another machine's home folder.
std::string withoutFolders(std::string_view note) {
    const auto fileName = [](auto letters) {
        const std::string_view word(letters);
        return isAbsolutePath(word) ? word.substr(word.rfind('/') + 1) : word;
    };
    return note | std::views::split(' ') | std::views::transform(fileName) | std::views::join_with(' ') |
           std::ranges::to<std::string>();
}

}  // namespace

PathRemover::PathRemover(const RunStart& start) {
    for (size_t lane = 0; lane < start.lanes.size(); ++lane) {
        const std::string& typed = start.lanes[lane].name;
        std::string name = typed;
        if (lowerCase(typed).ends_with(".json")) {
            const std::string file = name = typed.substr(typed.rfind('/') + 1);
            // Plans of one name from different folders must stay apart.
            for (int number = 2; std::ranges::contains(m_laneNames, name); ++number)
                name = std::format("({}) {}", number, file);
            addPath(typed, name);
            if (lane < start.origin.lanes.size()) addPath(start.origin.lanes[lane], name);
        }
        m_laneNames.push_back(name);
    }
    if (isAbsolutePath(start.origin.model)) addPath(start.origin.model + '/', {});
    std::ranges::stable_sort(m_shortNames, std::greater(), [](const auto& each) { return each.first.size(); });
}

void PathRemover::addPath(const std::string& path, const std::string& shortName) {
    if (!path.contains('/')) return;
    m_shortNames.emplace_back(path, shortName);
    const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    if (home != nullptr && path.starts_with("~/")) m_shortNames.emplace_back(home + path.substr(1), shortName);
}

void PathRemover::shorten(std::string& note) const {
    for (const auto& [path, name] : m_shortNames) {
        for (size_t at = note.find(path); at != std::string::npos; at = note.find(path, at + name.size()))
            note.replace(at, path.size(), name);
    }
    note = withoutFolders(note);
}

RunStart PathRemover::operator()(RunStart start) const {
    if (isAbsolutePath(start.model)) start.model.erase(0, start.model.rfind('/') + 1);
    if (isAbsolutePath(start.origin.model)) start.origin.model.clear();
    start.origin.lanes.clear();
    for (auto&& [lane, name] : std::views::zip(start.lanes, m_laneNames)) lane.name = name;
    for (std::string& note : start.notes) shorten(note);
    return start;
}

DecodeSweep PathRemover::operator()(DecodeSweep sweep) const {
    for (std::string& note : sweep.notes) shorten(note);
    return sweep;
}

}  // namespace kvscope
