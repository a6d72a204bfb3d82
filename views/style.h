#pragma once

#include <QColor>
#include <QPalette>
#include <QPen>
#include <QString>
#include <string_view>

// Colours and pieces of text that the table and all views share.
namespace kvscope {

QColor laneColour(int lane);
// Dashed once the six colours that are easiest to tell apart are taken.
QPen lanePen(int lane, bool selected);
// For values that are not finite, and for failures.
QColor alarmColour();

// The text's colour at a share of its strength over the background.
QColor inkColour(const QPalette& palette, double strength);
constexpr double mutedInk = 0.68;
// The ground of what is selected, light enough to keep its text and colour.
QColor selectionTint(const QPalette& palette);

QString toQString(std::string_view text);
// Four significant digits at most, and no exponent for large numbers.
QString numberText(double value, int digits = 4);
QString sideName(int side);

// Tooltips guess whether their text is HTML, and users' strings must never be taken for it.
QString plainTooltip(const QString& text);

}  // namespace kvscope
