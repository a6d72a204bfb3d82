#include <cctype>
#include <format>
#include <ranges>
#include <utility>

#include "engine/report/document.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// Escapes no more than it must, since a bug report is also read as plain text.
std::string markdownEscaped(std::string_view text) {
    const std::string plain = ' ' + printable(text) + ' ';
    const auto isLetter = [&](size_t at) { return std::isalnum(static_cast<unsigned char>(plain[at])) != 0; };
    std::string escaped;
    for (size_t at = 1; at + 1 < plain.size(); ++at) {
        const char letter = plain[at];
        const std::string_view before = std::string_view(plain).substr(0, at);
        const bool marksUp = std::string_view("\\`*[]<>|&~#$").contains(letter) ||
                             (letter == '_' && !(isLetter(at - 1) && isLetter(at + 1)));
        const bool links = (letter == ':' && plain[at + 1] == '/') || (letter == '.' && before.ends_with("www"));
        if (marksUp || links) escaped += '\\';
        escaped += letter;
        // GitHub notifies whoever is named after an @, even an escaped one.
        if (letter == '@' && !isLetter(at - 1)) escaped += "&#8203;";
    }
    return escaped;
}

// At a line's start, spaces, a dash, a plus sign or a number can open a block.
std::string markdownParagraph(std::string_view text) {
    std::string line = markdownEscaped(text);
    line.erase(0, line.find_first_not_of(' '));
    const size_t mark = line.find_first_not_of("0123456789");
    if (mark != std::string::npos && std::string_view(mark == 0 ? "-+" : ".)").contains(line[mark]))
        line.insert(mark, "\\");
    return line;
}

std::string markdownTable(const DocumentBlock& block) {
    const auto rule = [](char alignment) { return alignment == '>' ? "--:" : "---"; };
    std::vector<std::string> lines;
    for (const TableRow& row : block.rows)
        lines.push_back(std::format("| {} |", joined(row | std::views::transform(markdownEscaped), " | ")));
    lines.insert(lines.begin() + 1, std::format("|{}|", joined(block.text | std::views::transform(rule), "|")));
    return joined(lines, "\n");
}

std::string markdownBlock(const DocumentBlock& block) {
    switch (block.kind) {
        using enum DocumentBlock::Kind;
    case Heading:
        return "### " + markdownEscaped(block.text);
    case Answer:
        return std::format("**{}.**", markdownEscaped(block.text));
    case Warning:
        return "> **Warning:** " + markdownEscaped(block.text);
    case Paragraph:
    case Note:
        return markdownParagraph(block.text);
    case Code:
        // It is one line that starts with an option or a command, so nothing in it can close the fence.
        return std::format("```\n{}\n```", printable(block.text));
    case Table:
        return markdownTable(block);
    case Chart:
        return {};
    }
    std::unreachable();
}

}  // namespace

std::string markdownOf(const Document& document) {
    std::string text = std::format("## {}\n", markdownEscaped(document.title));
    for (const DocumentBlock& block : document.blocks) {
        if (const std::string lines = markdownBlock(block); !lines.empty()) text += '\n' + lines + '\n';
    }
    return text;
}

}  // namespace kvscope
