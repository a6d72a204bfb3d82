#include "views/style.h"

#include <QLocale>
#include <array>
#include <cmath>

#include "kernels/page_layout.h"

namespace kvscope {
namespace {

// Six of Okabe and Ito's colours, then six more that read on both a light and a dark ground.
constexpr std::array<QRgb, 12> formatColours{0x0f7fc4, 0xe69f00, 0x009e73, 0xcc79a7, 0xd55e00, 0x56b4e9,
                                             0x8069e0, 0x999933, 0x2cc0b0, 0xb83f9c, 0xa9744f, 0x6cb83a};
constexpr int solidLines = 6;
constexpr QRgb referenceColour = 0x858b93;

QColor overBase(const QPalette& palette, QPalette::ColorRole role, double strength) {
    const QColor ink = palette.color(QPalette::Active, role);
    const QColor ground = palette.color(QPalette::Active, QPalette::Base);
    const auto mix = [&](int from, int to) { return qRound(std::lerp(from, to, strength)); };
    return {mix(ground.red(), ink.red()), mix(ground.green(), ink.green()), mix(ground.blue(), ink.blue())};
}

}  // namespace

QColor laneColour(int lane) {
    return lane == 0 ? referenceColour : formatColours[(lane - 1) % formatColours.size()];
}

QPen lanePen(int lane, bool selected) {
    constexpr std::array styles{Qt::SolidLine, Qt::DashLine, Qt::DotLine, Qt::DashDotLine, Qt::DashDotDotLine};
    return {laneColour(lane), selected ? 2.5 : 1.3, styles[std::max(lane - 1, 0) / solidLines % styles.size()]};
}

QColor alarmColour() {
    return {0xe5, 0x3e, 0x3e};
}

QColor inkColour(const QPalette& palette, double strength) {
    return overBase(palette, QPalette::Text, strength);
}

QColor selectionTint(const QPalette& palette) {
    return overBase(palette, QPalette::Highlight, 0.25);
}

QString toQString(std::string_view text) {
    return QString::fromUtf8(text.data(), static_cast<qsizetype>(text.size()));
}

QString numberText(double value, int digits) {
    if (!std::isfinite(value)) return "not finite";
    if (std::abs(value) >= 999.5 && std::abs(value) < 1e12) return QLocale(QLocale::English).toString(value, 'f', 0);
    return QString::number(value, 'g', digits);
}

QString sideName(int side) {
    return side == Keys ? "K" : "V";
}

QString plainTooltip(const QString& text) {
    // Qt wraps rich tooltips to a narrow column, which suits an explanation but not a list of values.
    const QString wrapping = text.contains('\n') ? "pre" : "pre-wrap";
    return text.isEmpty() ? text : "<p style='white-space:" + wrapping + "'>" + text.toHtmlEscaped() + "</p>";
}

}  // namespace kvscope
