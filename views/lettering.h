#pragma once

#include <QFont>
#include <QHash>
#include <QStaticText>

class QPainter;

namespace kvscope {

// Measures and draws single lines in one font, and remembers them: a figure has the same labels from one redraw to the
// next, and shaping them anew would be half of its cost. For the GUI thread only.
class Lettering {
public:
    static const Lettering& of(const QFont& font);
    explicit Lettering(const QFont& font);

    int height() const { return m_height; }
    int width(const QString& text) const;
    // In the painter's pen, and in the middle of the place's height. What does not fit is elided.
    void draw(QPainter& painter, const QRect& place, const QString& text, Qt::Alignment alignment,
              Qt::TextElideMode elision) const;

private:
    struct Line {
        int width = 0;
        QStaticText shaped;
    };

    const Line& lineOf(const QString& text) const;

    QFont m_font;
    int m_height;
    mutable QHash<QString, Line> m_lines;
};

}  // namespace kvscope
