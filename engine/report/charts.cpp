#include "engine/report/charts.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/metrics.h"
#include "engine/records/recommendation.h"
#include "engine/report/row_chart.h"

namespace kvscope {
namespace {

constexpr int mostPositionBins = 64;

struct HeatRow {
    std::string name;
    std::vector<double> cells;
};

// The columns stand for `step` layers or positions each, from `first`.
struct HeatColumns {
    std::string_view name;
    int first = 0;
    int step = 1;
};

std::string viridis(double share) {
    constexpr std::array<std::array<double, 3>, 5> stops{
        {{68, 1, 84}, {59, 82, 139}, {33, 145, 140}, {94, 201, 98}, {253, 231, 37}}};
    const double place = share * (stops.size() - 1);
    const size_t lower = std::min(static_cast<size_t>(place), stops.size() - 2);
    std::string colour = "#";
    for (const auto& [from, to] : std::views::zip(stops.at(lower), stops.at(lower + 1)))
        colour += std::format("{:02x}", std::lround(std::lerp(from, to, place - static_cast<double>(lower))));
    return colour;
}

void addColourBar(RowChart& chart, const LogScale& scale, const Metric& metric) {
    constexpr int steps = 48;
    chart.startFooter();
    for (int step = 0; step < steps; ++step)
        chart.cell(1.0 * step / steps, 1.0 / steps, viridis((step + 0.5) / steps), "");
    for (const double decade : scale.decades()) chart.labelBelow(scale.shareOf(decade), metric.format(decade));
}

std::string heatChart(std::string_view title, const std::vector<HeatRow>& rows, const HeatColumns& columns,
                      const Metric& metric) {
    constexpr size_t mostLabels = 8;
    constexpr int mostDecades = 4;  // a nearly lossless format must not flatten the colours of the others
    if (rows.empty()) return {};
    const LogScale scale(
        rows | std::views::transform(&HeatRow::cells) | std::views::join | std::ranges::to<std::vector>(), mostDecades);
    const size_t count = rows.front().cells.size();
    const auto shareAt = [&](double column) { return column / static_cast<double>(count); };
    const auto numberOf = [&](size_t column) { return columns.first + column * columns.step; };
    RowChart chart(title);
    for (const HeatRow& row : rows) {
        chart.startRow(row.name);
        for (const auto& [column, value] : std::views::enumerate(row.cells)) {
            const std::string colour = std::isnan(value) ? "#9a9a9a" : viridis(scale.shareOf(value));
            chart.cell(shareAt(static_cast<double>(column)), shareAt(1), colour,
                       std::format("{} {}: {}", columns.name, numberOf(column), metric.format(value)));
        }
    }
    for (size_t column = 0; column < count; column += (count + mostLabels - 1) / mostLabels)
        chart.labelBelow(shareAt(static_cast<double>(column) + 0.5), std::to_string(numberOf(column)));
    addColourBar(chart, scale, metric);
    return chart.svg();
}

}  // namespace

std::string klChart(std::span<const LaneSummary> lanes, double klLimit) {
    auto judged = lanes | std::views::filter([](const LaneSummary& lane) { return lane.lane != 0 && lane.verdict(); });
    if (judged.empty()) return {};
    const auto intervalOf = [](const Quality& quality) {
        return quality.klInterval.value_or(Interval{quality.klMean, quality.klMean});
    };
    std::vector<double> ends{klLimit};
    for (const LaneSummary& lane : judged) {
        const Interval interval = intervalOf(lane.quality.value());
        ends.insert(ends.end(), {interval.low, interval.high});
    }
    const LogScale scale(ends);
    RowChart chart(std::format("Mean KL in nats, with its 95% interval. The dashed line is the limit of {}.", klLimit));
    for (const LaneSummary& lane : judged) {
        const Quality& quality = lane.quality.value();
        const Interval interval = intervalOf(quality);
        const std::string_view grade = gradeName(gradeOf(lane, klLimit));
        chart.startRow(lane.name, std::format("{} {}", metrics::klMean.format(quality.klMean), grade));
        chart.point(scale.shareOf(quality.klMean), scale.shareOf(interval.low), scale.shareOf(interval.high), grade);
    }
    for (const double decade : scale.decades()) {
        chart.rule(scale.shareOf(decade), "grid");
        chart.labelBelow(scale.shareOf(decade), std::format("{:g}", decade));
    }
    chart.rule(scale.shareOf(klLimit), "limit");
    return chart.svg();
}

std::string memoryChart(std::span<const LaneSummary> lanes) {
    auto measured = lanes | std::views::filter([](const LaneSummary& lane) { return lane.heldPerToken > 0; });
    if (measured.empty()) return {};
    const double most = std::ranges::max(measured | std::views::transform(&LaneSummary::heldPerToken));
    RowChart chart("Bytes held for each token, over all layers.");
    for (const LaneSummary& lane : measured) {
        chart.startRow(lane.name, metrics::heldPerToken.format(lane.heldPerToken));
        chart.cell(0, lane.heldPerToken / most, lane.lane == 0 ? "#9a9a9a" : "#0072b2", "");
    }
    return chart.svg();
}

std::string layerErrorChart(const RunResults& results, std::span<const LaneSummary> lanes) {
    std::vector<HeatRow> rows;
    for (const LaneSummary& lane : lanes | std::views::drop(1)) {
        HeatRow row{lane.name, {}};
        for (const LayerStats& layer : results.stats[lane.lane]) {
            double worst = NAN;
            for (const HeadStats& head : layer.heads) worst = std::fmax(worst, relativeError(head.attentionError));
            row.cells.push_back(worst);
        }
        if (!std::ranges::all_of(row.cells, [](double error) { return std::isnan(error); }))
            rows.push_back(std::move(row));
    }
    return heatChart("Attention error of each layer's worst head. Grey was not measured.", rows, {"Layer"},
                     headMetrics().front());
}

std::string positionKlChart(const RunResults& results, std::span<const LaneSummary> lanes) {
    if (results.scores.empty()) return {};
    int first = results.scores.front().firstPosition;
    int end = first + 1;
    for (const Scores& window : results.scores) {
        first = std::min(first, window.firstPosition);
        end = std::max(end, window.firstPosition + static_cast<int>(window.lanes.front().kl.size()));
    }
    const int step = divideUp(end - first, mostPositionBins);
    std::vector<HeatRow> rows;
    for (const LaneSummary& lane : lanes | std::views::drop(1)) {
        if (!lane.verdict()) continue;
        std::vector<double> means(divideUp(end - first, step));
        std::vector<double> counts(means.size());
        for (const Scores& window : results.scores) {
            for (int offset = window.firstPosition - first; const float kl : window.lanes[lane.lane].kl) {
                means[offset / step] += kl;
                ++counts[offset++ / step];
            }
        }
        std::ranges::transform(means, counts, means.begin(), std::divides());
        rows.push_back({lane.name, std::move(means)});
    }
    return heatChart("Mean KL in nats by position in the window.", rows, {"From position", first, step},
                     metrics::klMean);
}

}  // namespace kvscope
