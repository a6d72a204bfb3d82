#include "engine/report/privacy.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "engine/records/path_remover.h"

namespace kvscope {
namespace {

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

void hidePrivateWords(std::string& text) {
    constexpr size_t anyLength = std::string::npos;
    constexpr size_t shortestToken = 30;
    const char* variable = std::getenv("HOME");
    std::string_view home = variable == nullptr ? "" : variable;
    while (home.ends_with('/')) home.remove_suffix(1);
    if (!home.empty()) replaceWords(text, home, 0, 0, "~");
    replaceWords(text, "/home/", 1, anyLength, "~");
    replaceWords(text, "/Users/", 1, anyLength, "~");
    replaceWords(text, "/root", 0, 0, "~");
    replaceWords(text, "hf_", shortestToken, anyLength, "[token]");
}

}  // namespace

RunResults withoutPrivateNames(RunResults results) {
    RunStart& start = results.start.value();
    start = PathRemover(start)(start);
    std::ranges::for_each(start.notes, hidePrivateWords);
    if (results.end) hidePrivateWords(results.end->message);
    return results;
}

}  // namespace kvscope
