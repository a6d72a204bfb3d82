#include "engine/report/terminal_text.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <span>
#include <sstream>

#include "engine/records/valid_utf8.h"

namespace kvscope {
namespace {

constexpr size_t lineColumns = 100;
constexpr std::string_view columnGap = "  ";

// std::format pads by display width, in which a letter is never wider than its bytes are many.
size_t columnsOf(std::string_view text) {
    return 2 * text.size() - std::formatted_size("{:<{}}", text, text.size());
}

// Makes the cells printable, and gives each column's width.
std::vector<size_t> printableWidths(std::vector<TableRow>& rows, size_t columns) {
    std::vector<size_t> widths(columns);
    for (TableRow& row : rows) {
        for (size_t column = 0; column < row.size(); ++column) {
            row[column] = printable(row[column]);
            widths.at(column) = std::max(widths.at(column), columnsOf(row[column]));
        }
    }
    return widths;
}

std::string lineOf(std::span<const std::string> cells, std::string_view alignments, std::span<const size_t> widths) {
    std::string line;
    for (size_t column = 0; column < cells.size(); ++column) {
        line += alignments[column] == '<' ? std::format("{:<{}}", cells[column], widths[column])
                                          : std::format("{:>{}}", cells[column], widths[column]);
        line += columnGap;
    }
    return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
}

}  // namespace

std::string printable(std::string_view text) {
    const std::string valid = validUtf8(text);
    std::string shown;
    for (size_t at = 0; at < valid.size(); ++at) {
        // U+0080 to U+009F are controls too, and are the byte C2 followed by their own number.
        const bool twoByteControl = valid[at] == '\xc2' && static_cast<uint8_t>(valid[at + 1]) < 0xa0;
        if (twoByteControl) ++at;
        const auto byte = static_cast<uint8_t>(valid[at]);
        shown += twoByteControl || byte < 0x20 || byte == 0x7f ? std::format("\\x{:02x}", byte) : valid.substr(at, 1);
    }
    return shown;
}

std::string printableLines(std::string_view text, std::string_view indent) {
    std::string shown(indent);
    for (size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos; text.remove_prefix(end + 1)) {
        shown += printable(text.substr(0, end)) + text[end];
        if (text[end] == '\n') shown += indent;
    }
    return shown + printable(text) + '\n';
}

std::string paragraph(std::string_view text) {
    std::istringstream words(printable(text));
    std::string wrapped;
    size_t used = 0;
    for (std::string word; words >> word;) {
        const size_t columns = columnsOf(word);
        const bool fits = used + 1 + columns <= lineColumns;
        if (used > 0) wrapped += fits ? ' ' : '\n';
        used = used > 0 && fits ? used + 1 + columns : columns;
        wrapped += word;
    }
    return wrapped + '\n';
}

std::string table(std::string_view alignments, std::vector<TableRow> rows) {
    const std::vector<size_t> widths = printableWidths(rows, alignments.size());
    std::string text;
    for (const TableRow& row : rows) text += lineOf(row, alignments, widths);
    return text;
}

std::string tableOfNames(size_t nameColumn, std::string_view alignments, std::vector<TableRow> rows) {
    constexpr size_t narrowestNames = 12;
    std::vector<size_t> widths = printableWidths(rows, alignments.size());
    widths[nameColumn] = 0;
    const size_t others = std::reduce(widths.begin(), widths.end(), columnGap.size() * (widths.size() - 1));
    const size_t room = lineColumns - std::min(others, lineColumns - narrowestNames);
    const auto nameWidth = [&](const TableRow& row) { return columnsOf(row.at(nameColumn)); };
    for (const TableRow& row : rows) {
        if (nameWidth(row) <= room) widths[nameColumn] = std::max(widths[nameColumn], nameWidth(row));
    }
    std::string text;
    for (TableRow& row : rows) {
        if (nameWidth(row) > room) {
            const std::span<std::string> front = std::span(row).first(nameColumn + 1);
            text += lineOf(front, alignments, widths);
            std::ranges::fill(front, "");
        }
        text += lineOf(row, alignments, widths);
    }
    return text;
}

}  // namespace kvscope
