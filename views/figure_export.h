#pragma once

#include <QFont>
#include <QPalette>
#include <expected>

#include "views/figure.h"

namespace kvscope {

// The figure's marks as tab-separated text, one to a line.
QString dataOf(const Figure& figure);

// How a figure is to look away from its view.
struct Sheet {
    QSize size;
    QFont font;
    QPalette palette;
    QString source;  // where its data was measured, written beneath it
};

QImage imageOf(const Figure& figure, const Sheet& sheet);
// As PNG, SVG or PDF, by the path's suffix. The error is a sentence for the user; an earlier file then stays.
std::expected<void, QString> saveFigure(const Figure& figure, const Sheet& sheet, const QString& path);

}  // namespace kvscope
