#include "views/ticks.h"

#include <QtMath>
#include <algorithm>
#include <array>

#include "views/style.h"

namespace kvscope {
namespace {

constexpr std::array roundMantissas{1.0, 2.0, 5.0, 10.0};
constexpr double slack = 1 + 1e-9;

double decadeBelow(double value) {
    return std::pow(10.0, std::floor(std::log10(value)));
}

double roundedUp(double value) {
    const double decade = decadeBelow(value);
    return decade * *std::ranges::lower_bound(roundMantissas, value / decade / slack);
}

double roundedDown(double value) {
    return 1 / roundedUp(1 / value);
}

QString powerText(int mantissa, int exponent) {
    const QString superscripts = "⁰¹²³⁴⁵⁶⁷⁸⁹";
    QString text = mantissa == 1 ? QString("10") : QString("%1·10").arg(mantissa);
    for (const QChar sign : QString::number(exponent)) text += sign == '-' ? u'⁻' : superscripts[sign.digitValue()];
    return text;
}

Ticks logarithmicTicks(Range range, double room) {
    const double decades = std::log10(range.high / range.low);
    const int stride = std::max(1, static_cast<int>(std::ceil(decades / room)));
    const bool asPowers = range.low * slack < 1e-4 || range.high > 1e4 * slack;
    const bool between = decades < 1.5 || (!asPowers && decades / std::log10(2.0) <= room);
    Ticks ticks;
    for (int exponent = qFloor(std::log10(range.low)); exponent <= qCeil(std::log10(range.high)); ++exponent) {
        for (const int mantissa : {1, 2, 5}) {
            const double value = mantissa * std::pow(10.0, exponent);
            const bool wanted = between || (mantissa == 1 && exponent % stride == 0);
            if (!wanted || value * slack < range.low || value > range.high * slack) continue;
            ticks[std::clamp(value, range.low, range.high)] =
                asPowers ? powerText(mantissa, exponent) : numberText(value);
        }
    }
    return ticks;
}

Ticks doublingTicks(Range range, double room) {
    const int stride = std::max(1, qCeil(std::log2(range.high / range.low) / room));
    Ticks ticks;
    for (int exponent = qCeil(std::log2(range.low)); std::exp2(exponent) <= range.high; exponent += stride) {
        const int thousands = std::clamp(exponent / 10, 0, 2);
        ticks[std::exp2(exponent)] =
            numberText(std::exp2(exponent - 10 * thousands)) + std::array{"", "K", "M"}[thousands];
    }
    return ticks;
}

}  // namespace

Ticks ticksOf(const PlotAxis& axis, double room) {
    room = std::max(room, 2.0);
    if (axis.doubles) return doublingTicks(axis.range, room);
    if (axis.spacing == Spacing::Logarithmic) return logarithmicTicks(axis.range, room);
    double step = roundedUp((axis.range.high - axis.range.low) / room);
    if (axis.spacing == Spacing::Whole) step = std::max(step, 1.0);
    Ticks ticks;
    // Zoomed far in, neighbours differ only in their later digits.
    const double largest = std::max({std::abs(axis.range.low), std::abs(axis.range.high), step});
    const int digits = std::max(4, qCeil(std::log10(largest / step)) + 1);
    for (auto count = static_cast<int64_t>(std::ceil(axis.range.low / step));; ++count) {
        const double value = static_cast<double>(count) * step;
        if (!(value <= axis.range.high)) break;
        ticks[value] = step < 1 ? QString::number(value, 'g', digits) : numberText(value, digits);
    }
    return ticks;
}

double shareAlong(const PlotAxis& axis, double value) {
    const auto [low, high] = axis.range;
    if (axis.spacing == Spacing::Logarithmic) return std::log(value / low) / std::log(high / low);
    return (value - low) / (high - low);
}

double valueAlong(const PlotAxis& axis, double share) {
    const auto [low, high] = axis.range;
    return axis.spacing == Spacing::Logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
}

PlotAxis doublingAxis(const QString& label, Range range) {
    constexpr double margin = 1.3;
    return {label, {range.low / margin, range.high * margin}, Spacing::Logarithmic, true};
}

PlotAxis signedAxis(const QString& label, double largest) {
    const double reach = largest > 0 ? largest : 1;
    return {label, {-reach, reach}};
}

PlotAxis axisOver(const QString& label, Range range, Spacing spacing) {
    if (spacing == Spacing::Logarithmic) {
        if (range.empty()) range = {1, 10};
        range = {roundedDown(range.low), roundedUp(range.high)};
        if (range.high < range.low * 1.5) range.high = range.low * 10;
    } else {
        if (range.empty()) range = {0, 1};
        if (range.high - range.low <= 1e-9 * std::abs(range.high))
            range.high = range.low + std::max(1.0, 1e-3 * std::abs(range.low));
    }
    return {label, range, spacing};
}

}  // namespace kvscope
