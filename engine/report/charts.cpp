#include "engine/report/charts.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/colour_scale.h"
#include "engine/records/input_wording.h"
#include "engine/records/kl_profile.h"
#include "engine/records/metrics.h"
#include "engine/records/recommendation.h"
#include "engine/report/row_chart.h"

namespace kvscope {
namespace {

constexpr std::string_view unmeasuredGrey = "#9a9a9a";

struct HeatRow {
    std::string name;
    std::vector<double> cells;
};

struct HeatColumns {
    std::string_view name;
    std::vector<int> numbers{};  // the layer, or the first position, that each stands for
};

HeatColumns cachedLayerColumns(const RunStart& start) {
    HeatColumns columns{"Layer"};
    for (const auto& [index, layer] : std::views::enumerate(start.layers)) {
        if (layer.ownsCache()) columns.numbers.push_back(static_cast<int>(index));
    }
    return columns;
}

std::string viridis(double share) {
    if (std::isnan(share)) return std::string(unmeasuredGrey);
    const double place = std::clamp(share, 0.0, 1.0) * (viridisStops.size() - 1);
    const size_t lower = std::min(static_cast<size_t>(place), viridisStops.size() - 2);
    std::string colour = "#";
    for (const int shift : {16, 8, 0}) {
        const auto part = [&](size_t stop) { return static_cast<double>((viridisStops.at(stop) >> shift) & 0xff); };
        colour += std::format("{:02x}",
                              std::lround(std::lerp(part(lower), part(lower + 1), place - static_cast<double>(lower))));
    }
    return colour;
}

void addColourBar(RowChart& chart) {
    constexpr int steps = 48;
    chart.startFooter();
    for (int step = 0; step < steps; ++step)
        chart.cell(1.0 * step / steps, 1.0 / steps, viridis((step + 0.5) / steps), "");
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
    const auto numberOf = [&](size_t column) { return columns.numbers[column]; };
    RowChart chart(title);
    for (const HeatRow& row : rows) {
        chart.startRow(row.name);
        for (const auto& [column, value] : std::views::enumerate(row.cells)) {
            const std::string colour = viridis(std::isnan(value) ? value : scale.shareOf(value));
            chart.cell(shareAt(static_cast<double>(column)), shareAt(1), colour,
                       std::format("{} {}: {}", columns.name, numberOf(column), metric.format(value)));
        }
    }
    for (size_t column = 0; column < count; column += (count + mostLabels - 1) / mostLabels)
        chart.labelBelow(shareAt(static_cast<double>(column) + 0.5), std::to_string(numberOf(column)));
    chart.titleBelow(columns.name);
    addColourBar(chart);
    for (const double decade : scale.decades()) chart.labelBelow(scale.shareOf(decade), metric.format(decade));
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
        chart.cell(0, lane.heldPerToken / most, lane.lane == 0 ? unmeasuredGrey : "#0072b2", "");
    }
    return chart.svg();
}

std::string layerErrorChart(const RunResults& results, std::span<const LaneSummary> lanes) {
    const HeatColumns columns = cachedLayerColumns(results.start.value());
    std::vector<HeatRow> rows;
    for (const LaneSummary& lane : lanes | std::views::drop(1)) {
        HeatRow row{lane.name, {}};
        for (const int layer : columns.numbers) {
            double worst = NAN;
            for (const HeadStats& head : results.stats[lane.lane][layer].heads)
                worst = std::fmax(worst, relativeError(head.attentionError));
            row.cells.push_back(worst);
        }
        if (!std::ranges::all_of(row.cells, [](double error) { return std::isnan(error); }))
            rows.push_back(std::move(row));
    }
    return heatChart("Attention error of each layer's worst head. Grey was not measured.", rows, columns,
                     headMetrics().front());
}

std::string positionKlChart(const RunResults& results, std::span<const LaneSummary> lanes) {
    if (results.scores.empty()) return {};
    std::vector<HeatRow> rows;
    HeatColumns columns{"From position"};
    for (const LaneSummary& lane : lanes | std::views::drop(1)) {
        if (!lane.verdict()) continue;
        const int ctx = results.start.value().ctx;
        const KlProfile profile = klProfileOf(results.scores, lane.lane, ctx);
        const int step = profile.positionsPerBin;
        rows.push_back({lane.name, {}});
        columns.numbers.clear();
        for (int bin = results.scores.front().firstPosition / step; bin < divideUp(ctx - 1, step); ++bin) {
            columns.numbers.push_back(bin * step);
            rows.back().cells.push_back(profile.bins[bin].sum / static_cast<double>(profile.bins[bin].count));
        }
    }
    return heatChart("Mean KL in nats by position in the window.", rows, columns, metrics::klMean);
}

std::string attributionChart(const RunResults& results) {
    const RunStart& start = results.start.value();
    const HeatColumns columns = cachedLayerColumns(start);
    std::vector<HeatRow> rows;
    for (const Attribution& attribution : results.attributions) {
        rows.push_back({start.lanes[attribution.lane].name, {}});
        for (const int layer : columns.numbers) rows.back().cells.push_back(attribution.layers[layer].mean);
    }
    return heatChart("Mean KL in nats with only one layer quantized.", rows, columns, metrics::klMean);
}

std::string recallChart(const Recall& recall, std::span<const LaneSummary> lanes) {
    constexpr double gap = 0.015;
    const auto sameContext = [](const RecallCell& one, const RecallCell& other) { return one.ctx == other.ctx; };
    const auto contexts = recall.cells | std::views::chunk_by(sameContext) | std::ranges::to<std::vector>();
    const double width = (1 + gap) / static_cast<double>(contexts.size());
    RowChart chart("Facts recalled, for each context length from its start to its end.");
    for (const LaneSummary& lane : lanes) {
        if (std::isnan(recallShare(recall.cells.front(), lane.lane))) continue;
        chart.startRow(lane.name);
        for (const auto& [index, cells] : std::views::enumerate(contexts)) {
            const double cellWidth = (width - gap) / static_cast<double>(cells.size());
            for (double left = static_cast<double>(index) * width; const RecallCell& cell : cells) {
                chart.cell(std::exchange(left, left + cellWidth), cellWidth, viridis(recallShare(cell, lane.lane)),
                           std::format("{} tokens, depth {}%: {} of {}", cell.ctx, cell.depthPercent,
                                       cell.lanes[lane.lane].recalled, cell.asked));
            }
        }
    }
    for (const auto& [index, cells] : std::views::enumerate(contexts))
        chart.labelBelow((static_cast<double>(index) + 0.5) * width - gap / 2, std::to_string(cells.front().ctx));
    addColourBar(chart);
    for (const int percent : {0, 50, 100}) chart.labelBelow(percent / 100.0, std::format("{}%", percent));
    return chart.svg();
}

}  // namespace kvscope
