#pragma once

#include <string>
#include <string_view>
#include <vector>

// Text laid out for a terminal. Names come from users and from files, so everything passes through printable().
namespace kvscope {

// Writes control characters as \xNN, and U+FFFD for bytes that are not UTF-8.
std::string printable(std::string_view text);

// The same, but it keeps line ends and tabs, and starts each line with `indent`. Ends with a line end.
std::string printableLines(std::string_view text, std::string_view indent = "");

// Wrapped at spaces to 100 columns, and ended with a line end.
std::string paragraph(std::string_view text);

using TableRow = std::vector<std::string>;

// `alignments` has '<' or '>' for each column. A row may be shorter.
std::string table(std::string_view alignments, std::vector<TableRow> rows);

// The same, but where 100 columns are too few, a long name in `nameColumn` ends its line and the row goes on below.
std::string tableOfNames(size_t nameColumn, std::string_view alignments, std::vector<TableRow> rows);

}  // namespace kvscope
