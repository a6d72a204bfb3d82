#include "engine/records/path_remover.h"

#include <algorithm>
#include <cctype>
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

bool isNameLetter(char letter) {
    return static_cast<unsigned char>(letter) >= 0x80 || std::isalnum(letter) != 0 ||
           std::string_view("_-.@").contains(letter);
}

// Replaces each `start` that begins a word, with the name that follows it, if that is `least` to `most` letters long.
void replaceWords(std::string& text, std::string_view start, size_t least, size_t most, std::string_view replacement) {
    for (size_t at = text.find(start); at != std::string::npos; at = text.find(start, at + 1)) {
        const std::string_view rest = std::string_view(text).substr(at + start.size());
        const auto letters = static_cast<size_t>(std::ranges::find_if_not(rest, isNameLetter) - rest.begin());
        if ((at == 0 || !isNameLetter(text[at - 1])) && letters >= least && letters <= most)
            text.replace(at, start.size() + letters, replacement);
    }
}

}  // namespace

std::string withoutHomesAndTokens(std::string text) {
    constexpr size_t anyLength = std::string::npos;
    constexpr size_t shortestToken = 30;
    const char* variable = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    std::string_view home = variable == nullptr ? "" : variable;
    while (home.ends_with('/')) home.remove_suffix(1);
    if (!home.empty()) replaceWords(text, home, 0, 0, "~");
    replaceWords(text, "/home/", 1, anyLength, "~");
    replaceWords(text, "/Users/", 1, anyLength, "~");
    replaceWords(text, "/root", 0, 0, "~");
    replaceWords(text, "hf_", shortestToken, anyLength, "[token]");
    return text;
}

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
    if (path.contains('/')) m_shortNames.emplace_back(withoutHomesAndTokens(path), shortName);
}

void PathRemover::shorten(std::string& note) const {
    note = withoutHomesAndTokens(std::move(note));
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
    for (std::string* ofText : {&start.origin.textPath, &start.origin.tokensPath, &start.origin.textHash})
        ofText->clear();
    for (auto&& [lane, name] : std::views::zip(start.lanes, m_laneNames)) lane.name = name;
    for (std::string& note : start.notes) shorten(note);
    return start;
}

DecodeSweep PathRemover::operator()(DecodeSweep sweep) const {
    for (std::string& note : sweep.notes) shorten(note);
    return sweep;
}

Tuning PathRemover::operator()(Tuning tuning) const {
    const auto dropFolders = [](std::string& format) { format.erase(0, format.rfind('/') + 1); };
    dropFolders(tuning.reference);
    for (TunedChoice& choice : tuning.choices) dropFolders(choice.name);
    for (std::string& note : tuning.notes) shorten(note);
    shorten(tuning.flags);
    return tuning;
}

}  // namespace kvscope
