#include "views/token_text.h"

#include <QAction>
#include <QClipboard>
#include <QFontDatabase>
#include <QGuiApplication>
#include <QHelpEvent>
#include <QPainter>
#include <QScrollBar>
#include <QToolTip>
#include <ranges>

#include "views/kl_figures.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

constexpr int gutterCells = 12;
// The same for every format and run, so that a colour always means one thing.
constexpr Range groundKl{1e-3, 10};

bool isPlainAscii(QStringView piece) {
    return std::ranges::all_of(piece, [](QChar unit) { return unit.unicode() < 0x80; });
}

double cellWidthOf(const QFont& font) {
    // One letter's advance is rounded, and a line's is not.
    constexpr int letters = 64;
    return QFontMetricsF(font).horizontalAdvance(QString(letters, u'0')) / letters;
}

}  // namespace

TokenText::TokenText(Selection& selection) : m_selection(selection) {
    setObjectName("tokenText");
    setAccessibleName("The text, coloured by KL");
    setFrameShape(QFrame::NoFrame);
    setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOn);
    QFont fixed = QFontDatabase::systemFont(QFontDatabase::FixedFont);
    fixed.setStyleHint(QFont::Monospace);
    fixed.setPointSizeF(font().pointSizeF());
    setFont(fixed);
    m_cellWidth = cellWidthOf(fixed);
    QAction* copy = addAction("&Copy data", QKeySequence::Copy, this,
                              [this] { QGuiApplication::clipboard()->setText(dataText()); });
    copy->setShortcutContext(Qt::WidgetShortcut);
    setContextMenuPolicy(Qt::ActionsContextMenu);
    setMinimumSize(QSize(22, 11) * fontMetrics().height());
    viewport()->setCursor(Qt::PointingHandCursor);
    connect(&selection, &Selection::runChanged, this, [this] {
        if (isVisible()) return;
        m_scene.run = nullptr;
        m_lines.clear();
    });
}

int TokenText::lineHeight() const {
    return fontMetrics().height() + 3;
}

// The last line's room is the colour scale's.
int TokenText::linesInSight() const {
    return std::max(viewport()->height() / lineHeight() - 1, 1);
}

void TokenText::setScene(const Scene& scene) {
    const Scene before = std::exchange(m_scene, scene);
    const bool moved =
        m_lines.empty() || before.place.window != scene.place.window || before.place.position != scene.place.position;
    if (before.run != scene.run) breakLines();
    if (moved) scrollToSelection();
    viewport()->update();
}

void TokenText::breakLines() {
    if (!m_scene.run) return;
    m_lines = linesOf(m_scene.run->texts, std::max(qFloor(viewport()->width() / m_cellWidth) - gutterCells - 1, 1));
    verticalScrollBar()->setRange(0, std::max(static_cast<int>(m_lines.size()) - linesInSight(), 0));
    verticalScrollBar()->setPageStep(linesInSight());
}

void TokenText::scrollToSelection() {
    if (!m_scene.run) return;
    const auto endOf = [this](const TextLine& line) {
        return std::pair(m_scene.run->texts[line.part].window, line.end);
    };
    const std::pair selected(m_scene.place.window, m_scene.place.position + 1);
    const int line = static_cast<int>(std::ranges::upper_bound(m_lines, selected, {}, endOf) - m_lines.begin());
    const int top = verticalScrollBar()->value();
    if (line < top || line >= top + linesInSight()) verticalScrollBar()->setValue(line - linesInSight() / 2);
}

void TokenText::resizeEvent(QResizeEvent* /*event*/) {
    breakLines();
    scrollToSelection();
}

std::vector<TokenText::Placed> TokenText::placeLine(int line) const {
    std::vector<Placed> tokens;
    if (line < 0 || line >= std::ssize(m_lines)) return tokens;
    const WindowText& text = m_scene.run->texts[m_lines[line].part];
    QRectF rect(gutterCells * m_cellWidth, (line - verticalScrollBar()->value()) * lineHeight() + 1, 0,
                lineHeight() - 1);
    for (int token = m_lines[line].first; token < m_lines[line].end; ++token) {
        rect = {rect.right(), rect.top(), text.cells[token] * m_cellWidth, rect.height()};
        tokens.push_back({&text, token, rect});
    }
    return tokens;
}

std::optional<TokenText::Placed> TokenText::tokenAt(QPoint pixel) const {
    if (pixel.y() >= linesInSight() * lineHeight()) return std::nullopt;
    for (const Placed& placed : placeLine(verticalScrollBar()->value() + pixel.y() / lineHeight())) {
        if (pixel.x() >= placed.rect.left() && pixel.x() < placed.rect.right()) return placed;
    }
    return std::nullopt;
}

QRect TokenText::rectOf(int window, int token) const {
    for (int row = 0; row < linesInSight(); ++row) {
        for (const Placed& placed : placeLine(verticalScrollBar()->value() + row)) {
            if (placed.text->window == window && placed.token == token) return placed.rect.toRect();
        }
    }
    return {};
}

double TokenText::klOf(int window, int token) const {
    return m_scene.run->klAt(m_scene.place.lane, window, token - 1);
}

QColor TokenText::groundOf(double kl) const {
    if (std::isinf(kl)) return alarmColour();
    const double share = kl > groundKl.low ? shareAlong({{}, groundKl, Spacing::Logarithmic}, kl) : 0;
    return accentTint(palette(), std::min(share, 1.0));
}

void TokenText::paintLine(QPainter& painter, int line) const {
    const std::vector<Placed> tokens = placeLine(line);
    if (tokens.empty()) return;
    const int window = tokens.front().text->window;
    const double baseline = tokens.front().rect.top() + 1 + fontMetrics().ascent();
    for (const Placed& placed : tokens) {
        const double kl = klOf(window, placed.token);
        if (kl > groundKl.low) painter.fillRect(placed.rect.toRect(), groundOf(kl));
    }
    // Neighbours go in one call where they can, since a call costs far more than a letter.
    const auto alike = [&](const Placed& one, const Placed& next) {
        return isPlainAscii(one.text->piece(one.token)) && isPlainAscii(next.text->piece(next.token)) &&
               std::isnan(klOf(window, one.token)) == std::isnan(klOf(window, next.token));
    };
    for (const auto group : tokens | std::views::chunk_by(alike)) {
        QString shown;
        for (const Placed& placed : group) shown += placed.text->piece(placed.token);
        painter.setPen(inkColour(palette(), std::isnan(klOf(window, group.front().token)) ? 0.55 : 1));
        painter.drawText(QPointF(group.front().rect.left(), baseline), shown);
    }
    painter.setPen(inkColour(palette(), 0.55));
    painter.drawText(QPointF(0, baseline),
                     QString("%1:%2").arg(window).arg(tokens.front().token).rightJustified(gutterCells - 1));
    for (const Placed& placed : tokens) {
        if (window != m_scene.place.window || placed.token != m_scene.place.position + 1) continue;
        painter.setPen(QPen(inkColour(palette(), 1), 2));
        painter.drawRect(placed.rect);
    }
}

void TokenText::paintScale(QPainter& painter) const {
    painter.setFont(QGuiApplication::font());
    const QFontMetrics metrics = painter.fontMetrics();
    QRect place(8, viewport()->height() - lineHeight(), 0, lineHeight() - 1);
    const auto add = [&](const QString& text, const QColor& ground, double ink = 1) {
        place = {place.right() + 1, place.top(), metrics.horizontalAdvance(text) + metrics.height(), place.height()};
        painter.fillRect(place, ground);
        painter.setPen(inkColour(palette(), ink));
        painter.drawText(place, Qt::AlignCenter, text);
    };
    add(labelWithUnit(metrics::klMean), groundOf(0));
    for (const double kl : {0.001, 0.01, 0.1, 1.0, 10.0}) add(numberText(kl), groundOf(kl));
    if (m_scene.run->failed(m_scene.place.lane)) add("not finite", alarmColour());
    add("not scored", groundOf(0), 0.55);
}

void TokenText::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(viewport());
    if (!m_scene.run) return;
    if (m_lines.empty()) {
        painter.setFont(QGuiApplication::font());
        painter.setPen(inkColour(palette(), mutedInk));
        painter.drawText(viewport()->rect(), Qt::AlignCenter | Qt::TextWordWrap,
                         m_scene.notMeasured({}, scoresCome).message);
        return;
    }
    for (int row = 0; row < linesInSight(); ++row) paintLine(painter, verticalScrollBar()->value() + row);
    paintScale(painter);
}

// The position before a token is the one that predicts it.
void TokenText::selectToken(const Placed& placed) {
    Place place = m_selection.place();
    place.window = placed.text->window;
    place.position = placed.token - 1;
    m_selection.select(place);
}

void TokenText::mousePressEvent(QMouseEvent* event) {
    if (const auto placed = tokenAt(event->pos())) selectToken(*placed);
}

void TokenText::keyPressEvent(QKeyEvent* event) {
    if (!m_scene.run) return;
    const int key = event->key();
    if (key == Qt::Key_Left || key == Qt::Key_Right) return m_selection.step(0, 0, 0, key == Qt::Key_Left ? -1 : 1);
    if (key != Qt::Key_Up && key != Qt::Key_Down) return QAbstractScrollArea::keyPressEvent(event);
    scrollToSelection();
    const QPoint from = rectOf(m_scene.place.window, m_scene.place.position + 1).center();
    const auto tokens =
        placeLine(verticalScrollBar()->value() + from.y() / lineHeight() + (key == Qt::Key_Up ? -1 : 1));
    const auto distance = [&](const Placed& placed) { return std::abs(placed.rect.center().x() - from.x()); };
    if (!tokens.empty()) selectToken(std::ranges::min(tokens, {}, distance));
}

bool TokenText::viewportEvent(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QAbstractScrollArea::viewportEvent(event);
    const auto& help = dynamic_cast<QHelpEvent&>(*event);
    QString text;
    if (const auto placed = tokenAt(help.pos())) {
        text = QString("Token %1 of window %2").arg(placed->token).arg(placed->text->window);
        for (int lane = 1; lane < m_scene.run->laneCount(); ++lane) {
            const double kl = m_scene.run->klAt(lane, placed->text->window, placed->token - 1);
            if (!std::isnan(kl)) text += '\n' + m_scene.laneName(lane) + ": " + klText(kl);
        }
    }
    QToolTip::showText(help.globalPos(), plainTooltip(text), viewport());
    return true;
}

QString TokenText::dataText() const {
    QString data = copiedLine({"Window", "Token", "Text", "KL of " + m_scene.laneName(m_scene.place.lane) + " (nats)"});
    for (const WindowText& text : m_scene.run->texts) {
        for (int token = 0; token < text.tokens(); ++token) {
            const double kl = klOf(text.window, token);
            if (std::isnan(kl)) continue;
            data += copiedLine({QString::number(text.window), QString::number(token), text.piece(token).toString(),
                                QString::number(kl)});
        }
    }
    return data;
}

}  // namespace kvscope
