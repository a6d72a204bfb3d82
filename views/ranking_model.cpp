#include "views/ranking_model.h"

#include "engine/records/lane_wording.h"
#include "views/scene.h"
#include "views/style.h"

namespace kvscope {
namespace {

struct Row {
    const RunSnapshot& run;
    const LaneSummary& lane;
    int index;
    const Scene& scene;
};

using Cell = RankingModel::Cell;

struct Column {
    QString heading;
    QString about;
    Qt::Alignment alignment;
    std::function<Cell(const Row&)> cell;
    bool (*applies)(const Scene&) = [](const Scene&) { return true; };
};

bool ofDump(const Scene& scene) {
    return scene.run->start.isDump();
}

bool ofModel(const Scene& scene) {
    return !ofDump(scene);
}

bool hasBaseline(const Scene& scene) {
    return !scene.baseline.isReference();
}

Cell numberCell(const QString& text, double value) {
    return {text, std::isnan(value) ? INFINITY : value};
}

Column metricColumn(const Metric& metric, const std::function<double(const Row&)>& value, const QString& heading = {}) {
    const QString label = metric.unit == "nats" ? labelWithUnit(metric) : toQString(metric.label);
    return {heading.isEmpty() ? label : heading, toQString(metric.description), Qt::AlignRight,
            [&metric, value](const Row& row) { return numberCell(valueText(metric, value(row)), value(row)); }};
}

Column qualityColumn(const Metric& metric, double Quality::* figure) {
    Column column = metricColumn(metric, [figure](const Row& row) {
        const std::optional<Quality> quality = row.lane.verdict();
        return quality ? *quality.*figure : NAN;
    });
    column.applies = ofModel;
    return column;
}

// A dump has no KL to show.
Column errorColumn(const HeadMetric& metric) {
    Column column = metricColumn(metric, [&metric](const Row& row) { return row.run.valueOf(metric, row.lane.lane); });
    column.applies = ofDump;
    return column;
}

Column decodeColumn() {
    Column column = metricColumn(
        metrics::microseconds,
        [](const Row& row) { return row.lane.decode ? microsecondsPerCall(*row.lane.decode) : NAN; }, "Decode");
    column.about += " It is the time of KVScope's kernel, and plays no part in the verdict.";
    column.applies = ofModel;
    return column;
}

Cell intervalCell(const Row& row) {
    const std::optional<Interval> interval = row.lane.verdict().value_or(Quality{}).klInterval;
    if (const auto& floor = row.run.results.noiseFloor; floor && row.lane.lane == 0) {
        return numberCell("noise floor " + valueText(metrics::noiseFloor, floor->kl), floor->kl);
    }
    if (!interval || row.lane.standing == Standing::Reference) return numberCell("-", NAN);
    return numberCell(valueText(metrics::klMean, interval->low) + " – " + valueText(metrics::klMean, interval->high),
                      interval->high);
}

Cell differenceCell(const Row& row) {
    const KlDifferences& differences = row.scene.selection->differences();
    const int lane = row.lane.lane;
    const auto counterpart = row.scene.baseline.counterpart(row.run, lane);
    if (counterpart == LaneOfRun{&row.run, lane}) return numberCell("baseline", 0);
    if (lane >= std::ssize(differences) || !differences[lane] || !row.lane.verdict() || !counterpart ||
        !counterpart->summary().verdict())
        return numberCell("-", NAN);
    const PairedDifference& difference = *differences[lane];
    Cell cell = numberCell(signedText(metrics::klMean, difference.mean) +
                               (!difference.interval || difference.significant() ? "" : " (tied)"),
                           difference.mean);
    if (const auto& interval = difference.interval) {
        cell.detail = "95% interval of the difference: " + signedText(metrics::klMean, interval->low) + " to " +
                      signedText(metrics::klMean, interval->high);
    }
    return cell;
}

Column changeColumn(const QString& heading, const QString& about, LaneCost cost) {
    const auto cell = [cost](const Row& row) {
        const auto other = row.scene.counterpart(row.lane.lane);
        const bool compares = other && (cost == LaneCost::Memory || row.scene.timesCompare());
        const double theirs = compares ? costOf(other->summary(), cost) : NAN;
        const QString text = changeText(costOf(row.lane, cost), theirs);
        return numberCell(text.isEmpty() ? "-" : text, costOf(row.lane, cost) / theirs);
    };
    return {heading, about, Qt::AlignRight, cell, hasBaseline};
}

Cell verdictCell(const Row& row) {
    const Grade grade = gradeOf(row.lane, row.run.criteria.klLimit);
    constexpr std::array signs{"", "✓ ", "? ", "✗ "};
    const QString name = row.lane.lane == row.run.verdict.advice.lane ? "use this" : toQString(gradeName(grade));
    return {signs.at(std::to_underlying(grade)) + name, std::to_underlying(grade)};
}

Column heldColumn() {
    Column column = metricColumn(metrics::heldPerToken, [](const Row& row) { return row.lane.heldPerToken; });
    column.applies = [](const Scene& scene) { return heldDiffersFromPages(scene.run->lanes); };
    return column;
}

QString standingText(const Row& row) {
    switch (row.lane.standing) {
    case Standing::Reference:
        return "reference";
    case Standing::Pending:
        if (row.run.start.isDump()) return {};
        return row.run.results.end ? "not scored" : "not scored yet";
    case Standing::WithinNoise:
        return "within rounding noise";
    case Standing::Unquantized:
        return toQString(quantizedNothingText);
    case Standing::Failed:
        if (row.lane.lane != 0 && row.run.failed(0)) return "the reference failed";
        return row.lane.firstNonFinite ? "fails in " + toQString(siteText(*row.lane.firstNonFinite))
                                       : "logits not finite";
    case Standing::Ranked:
        break;
    }
    if (const int mended = row.run.start.lanes[row.lane.lane].mends; mended >= 0 && mended < row.lane.lane)
        return "a fix for " + row.scene.laneName(mended);
    if (!row.lane.quality.value_or(Quality{}).klInterval) return "too short to be sure";
    return row.lane.tiedWithPrevious ? "tied with rank above" : "";
}

const std::vector<Column>& columns() {
    static const std::vector<Column> table{
        {"#", "Rank by KL. Formats within rounding noise share the first, and are listed by size.", Qt::AlignRight,
         [](const Row& row) { return Cell{row.lane.rank > 0 ? QString::number(row.lane.rank) : "", row.index}; }},
        {"Format", "How the cache stores K and V.", Qt::AlignLeft,
         [](const Row& row) { return Cell{toQString(row.lane.name), toQString(row.lane.name)}; }},
        {"Verdict", "A format passes if the 95% interval of its KL lies under the limit, and fails if it lies over it.",
         Qt::AlignLeft, verdictCell, ofModel},
        metricColumn(metrics::bitsPerValue,
                     [](const Row& row) { return row.run.start.lanes[row.lane.lane].bitsPerValue; }),
        metricColumn(metrics::bytesPerToken,
                     [](const Row& row) { return row.lane.memory ? row.lane.memory->bytesPerToken : NAN; }),
        heldColumn(),
        metricColumn(metrics::compression, [](const Row& row) { return row.lane.compression; }),
        changeColumn("Δ bytes", "The bytes held a token, against the baseline's.", LaneCost::Memory),
        qualityColumn(metrics::klMean, &Quality::klMean),
        {"Δ KL",
         "KL minus the baseline's, paired position by position. Tied means that the 95% interval of the difference "
         "includes zero.",
         Qt::AlignRight, differenceCell, [](const Scene& scene) { return hasBaseline(scene) && ofModel(scene); }},
        {"95% interval",
         "Of the mean KL, from resampling windows or blocks of one window. Noise floor: " +
             toQString(metrics::noiseFloor.description),
         Qt::AlignRight, intervalCell, ofModel},
        qualityColumn(metrics::klP99, &Quality::klP99),
        qualityColumn(metrics::top1Agreement, &Quality::top1Agreement),
        qualityColumn(metrics::perplexity, &Quality::perplexity),
        errorColumn(headMetrics()[0]),
        errorColumn(headMetrics()[1]),
        errorColumn(headMetrics()[2]),
        decodeColumn(),
        changeColumn("Δ time", "The time of a decoding call, against the baseline's on the same device.",
                     LaneCost::DecodeTime),
        {"Standing",
         "A KL under three times the noise floor is within rounding noise, and is not ranked; run again with Compute "
         "set to f32 and Reference to fp32 to tell such formats apart. Two formats are tied if their paired difference "
         "may be zero.",
         Qt::AlignHCenter, [](const Row& row) { return Cell{standingText(row), row.index}; }},
    };
    return table;
}

}  // namespace

void RankingModel::setScene(const Scene& scene) {
    std::vector<LaneRow> rows;
    for (const LaneSummary& lane : inRankOrder(scene.run->lanes)) {
        const Row row{*scene.run, lane, static_cast<int>(rows.size()), scene};
        rows.push_back(
            {lane.lane, scene.run->failed(lane.lane), scene.laneColour(lane.lane), scene.describeLane(lane.lane), {}});
        for (const Column& column : columns()) rows.back().cells.push_back(column.cell(row));
    }
    beginResetModel();
    m_rows = std::move(rows);
    endResetModel();
}

bool RankingModel::applies(int column, const Scene& scene) {
    return columns()[column].applies(scene);
}

int RankingModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(m_rows.size());
}

int RankingModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(columns().size());
}

QVariant RankingModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const LaneRow& row = m_rows[index.row()];
    const Cell& cell = row.cells[index.column()];
    const Column& column = columns()[index.column()];
    switch (role) {
    case Qt::DisplayRole:
        return cell.text;
    case SortRole:
        return cell.order;
    case Qt::ToolTipRole:
        return plainTooltip(cell.detail.isEmpty() ? row.about : cell.detail);
    case LaneRole:
        return row.lane;
    case Qt::TextAlignmentRole:
        return (column.alignment | Qt::AlignVCenter).toInt();
    case Qt::DecorationRole:
        return index.column() == formatColumn ? row.colour : QVariant();
    case Qt::ForegroundRole:
        return row.failed ? alarmColour() : QVariant();
    default:
        return {};
    }
}

QVariant RankingModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) return {};
    const Column& column = columns()[section];
    if (role == Qt::DisplayRole) return column.heading;
    if (role == Qt::ToolTipRole) return plainTooltip(column.about);
    if (role == Qt::TextAlignmentRole) return (column.alignment | Qt::AlignVCenter).toInt();
    return {};
}

}  // namespace kvscope
