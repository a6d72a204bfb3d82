#pragma once

#include <QString>
#include <vector>

#include "engine/records/run_results.h"

namespace kvscope {

// One window's tokens as they are drawn in a fixed-width font, so that breaking lines needs no font.
struct WindowText {
    int window = 0;
    QString characters;
    std::vector<int> starts;     // [token] in `characters`, and then their end
    std::vector<uint8_t> cells;  // [token]: its width

    int tokens() const { return static_cast<int>(cells.size()); }
    QStringView piece(int token) const {
        return QStringView(characters).sliced(starts[token], starts[token + 1] - starts[token]);
    }
};

struct TextLine {
    int part = 0;  // which WindowText
    int first = 0;
    int end = 0;
};

// With signs for line ends and all else that would not show, or would reorder its neighbours.
QString visibleText(std::string_view text);

// A run without its text gets a dot for each token.
std::vector<WindowText> textsOf(const RunResults& results);
std::vector<TextLine> linesOf(const std::vector<WindowText>& texts, int cellsAcross);

}  // namespace kvscope
