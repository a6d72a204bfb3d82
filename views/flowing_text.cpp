#include "views/flowing_text.h"

#include <algorithm>

#include "engine/records/token_text.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr QChar lineEndSign = u'↵';
constexpr int widestToken = 255;

uint8_t cellsOf(QStringView piece) {
    int cells = 0;
    for (const QChar unit : piece) {
        // Hangul and the scripts from CJK on are twice as wide; so is a surrogate pair, by its two units.
        const bool wide = unit.unicode() >= 0x2e80 && !unit.isSurrogate();
        cells += unit.unicode() < 0x80 ? 1 : unit.isMark() ? 0 : wide ? 2 : 1;
    }
    return static_cast<uint8_t>(std::clamp(cells, 1, widestToken));
}

WindowText textOf(int window, const std::vector<std::string>& pieces) {
    WindowText text{window, {}, {0}, {}};
    for (const std::string& piece : pieces) {
        const QString shown = piece.empty() ? "·" : visibleText(piece);
        text.characters += shown;
        text.starts.push_back(static_cast<int>(text.characters.size()));
        text.cells.push_back(cellsOf(shown));
    }
    return text;
}

// After the last word that fits, unless that would leave half of the line empty.
int lineEnd(const WindowText& text, int first, int cellsAcross) {
    int used = 0;
    int wordStart = 0;
    for (int token = first; token < text.tokens(); ++token) {
        const QStringView piece = text.piece(token);
        if (piece.front() == u' ' && used > cellsAcross / 2) wordStart = token;
        used += text.cells[token];
        if (used > cellsAcross && token > first) return wordStart > first ? wordStart : token;
        if (piece.contains(lineEndSign)) return token + 1;
    }
    return text.tokens();
}

}  // namespace

QString visibleText(std::string_view text) {
    QString shown = toQString(text);
    for (QChar& unit : shown) {
        if (unit.isPrint() || unit.isSurrogate()) continue;
        unit = unit == u'\n' ? lineEndSign : unit == u'\t' ? QChar(u'→') : QChar(u'□');
    }
    return shown;
}

std::vector<WindowText> textsOf(const RunResults& results) {
    std::vector<WindowText> texts;
    for (const WindowTokens& window : results.tokens) {
        texts.push_back(textOf(window.window, tokenPieces(results, window.tokens)));
    }
    if (!texts.empty()) return texts;
    for (const Scores& scores : results.scores) {
        texts.push_back(textOf(scores.window, std::vector<std::string>(results.start.value().ctx)));
    }
    return texts;
}

std::vector<TextLine> linesOf(const std::vector<WindowText>& texts, int cellsAcross) {
    std::vector<TextLine> lines;
    for (int part = 0; part < std::ssize(texts); ++part) {
        for (int first = 0; first < texts[part].tokens(); first = lines.back().end) {
            lines.push_back({part, first, lineEnd(texts[part], first, cellsAcross)});
        }
    }
    return lines;
}

}  // namespace kvscope
