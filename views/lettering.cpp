#include "views/lettering.h"

#include <QCoreApplication>
#include <QFontMetrics>
#include <QPainter>
#include <map>

namespace kvscope {

const Lettering& Lettering::of(const QFont& font) {
    static std::map<QFont, Lettering> fonts;
    // Fonts must not outlive the application.
    if (fonts.empty()) qAddPostRoutine([] { fonts.clear(); });
    return fonts.try_emplace(font, font).first->second;
}

Lettering::Lettering(const QFont& font) : m_font(font), m_height(QFontMetrics(font).height()) {}

const Lettering::Line& Lettering::lineOf(const QString& text) const {
    constexpr int mostLines = 2000;
    if (const auto known = m_lines.constFind(text); known != m_lines.cend()) return *known;
    if (m_lines.size() >= mostLines) m_lines.clear();
    Line line{QFontMetrics(m_font).horizontalAdvance(text), QStaticText(QString(text).replace('\n', ' '))};
    line.shaped.setTextFormat(Qt::PlainText);
    return *m_lines.insert(text, line);
}

int Lettering::width(const QString& text) const {
    return lineOf(text).width;
}

void Lettering::draw(QPainter& painter, const QRect& place, const QString& text, Qt::Alignment alignment,
                     Qt::TextElideMode elision) const {
    if (text.isEmpty() || place.isEmpty()) return;
    const bool fits = width(text) <= place.width();
    const Line& line = lineOf(fits ? text : QFontMetrics(m_font).elidedText(text, elision, place.width()));
    const int spare = place.width() - line.width;
    const int indent = alignment.testFlag(Qt::AlignRight)     ? spare
                       : alignment.testFlag(Qt::AlignHCenter) ? spare / 2
                                                              : 0;
    painter.setFont(m_font);
    painter.drawStaticText(place.left() + indent, place.top() + (place.height() - m_height) / 2, line.shaped);
}

}  // namespace kvscope
