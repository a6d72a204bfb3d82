#include <format>
#include <ranges>
#include <utility>

#include "engine/report/document.h"
#include "engine/support/resources.h"

namespace kvscope {
namespace {

std::string htmlTable(const DocumentBlock& block) {
    std::string html = "<div class=\"wide\"><table>\n";
    for (std::string_view tag = "th"; const TableRow& row : block.rows) {
        html += "<tr>";
        for (const auto& [cell, alignment] : std::views::zip(row, block.text))
            html +=
                std::format("<{0}{1}>{2}</{0}>", tag, alignment == '>' ? " class=\"number\"" : "", htmlEscaped(cell));
        html += "</tr>\n";
        tag = "td";
    }
    return html + "</table></div>";
}

std::string htmlBlock(const DocumentBlock& block) {
    const auto element = [&](std::string_view tag, std::string_view attributes = "") {
        return std::format("<{0}{1}>{2}</{0}>", tag, attributes, htmlEscaped(block.text));
    };
    switch (block.kind) {
        using enum DocumentBlock::Kind;
    case Heading:
        return element("h2");
    case Answer:
        return element("p", " class=\"answer\"");
    case Warning:
        return element("p", " class=\"warning\"");
    case Paragraph:
        return element("p");
    case Note:
        return element("p", " class=\"note\"");
    case Code:
        return element("pre");
    case Table:
        return htmlTable(block);
    case Chart:
        return std::format("<figure class=\"wide\">{}</figure>", block.text);
    }
    std::unreachable();
}

}  // namespace

std::string htmlEscaped(std::string_view text) {
    std::string escaped;
    for (const char letter : printable(text)) {
        escaped +=
            std::string_view("&<>\"'").contains(letter) ? std::format("&#{:d};", letter) : std::string(1, letter);
    }
    return escaped;
}

std::string htmlOf(const Document& document) {
    std::string body = std::format("<h1>{}</h1>", htmlEscaped(document.title));
    for (const DocumentBlock& block : document.blocks) body += '\n' + htmlBlock(block);
    std::string page(resources::reportTemplate());
    const auto fill = [&](std::string_view slot, const std::string& html) {
        page.replace(page.find(slot), slot.size(), html);
    };
    // The later slot first, so that a name that spells a slot is never taken for one.
    fill("{{body}}", body);
    fill("{{title}}", htmlEscaped(document.title));
    return page;
}

}  // namespace kvscope
