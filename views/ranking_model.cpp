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
};

struct Cell {
    QString text;
    QVariant order;
};

struct Column {
    QString heading;
    QString about;
    Qt::Alignment alignment;
    std::function<Cell(const Row&)> cell;
};

Cell numberCell(const QString& text, double value) {
    return {text, std::isnan(value) ? INFINITY : value};
}

Column metricColumn(const Metric& metric, const std::function<double(const Row&)>& value, const QString& heading = {}) {
    const QString label = metric.unit == "nats" ? labelWithUnit(metric) : toQString(metric.label);
    return {heading.isEmpty() ? label : heading, toQString(metric.description), Qt::AlignRight,
            [&metric, value](const Row& row) { return numberCell(valueText(metric, value(row)), value(row)); }};
}

Column qualityColumn(const Metric& metric, double Quality::* figure) {
    return metricColumn(metric, [figure](const Row& row) {
        const std::optional<Quality> quality = row.lane.verdict();
        return quality ? *quality.*figure : NAN;
    });
}

Cell intervalCell(const Row& row) {
    const std::optional<Interval> interval = row.lane.verdict().value_or(Quality{}).klInterval;
    if (!interval || row.lane.standing == Standing::Reference) return numberCell("-", NAN);
    return numberCell(valueText(metrics::klMean, interval->low) + " – " + valueText(metrics::klMean, interval->high),
                      interval->high);
}

QString standingText(const Row& row) {
    switch (row.lane.standing) {
    case Standing::Reference:
        return "reference";
    case Standing::Pending:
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
    if (!row.lane.quality.value_or(Quality{}).klInterval) return "too short to be sure";
    return row.lane.tiedWithPrevious ? "tied with rank above" : "";
}

const std::vector<Column>& columns() {
    static const std::vector<Column> table{
        {"#", "Rank by KL. Formats within rounding noise share the first, and are listed by size.", Qt::AlignRight,
         [](const Row& row) { return Cell{row.lane.rank > 0 ? QString::number(row.lane.rank) : "", row.index}; }},
        {"Format", "How the cache stores K and V.", Qt::AlignLeft,
         [](const Row& row) { return Cell{toQString(row.lane.name), toQString(row.lane.name)}; }},
        metricColumn(metrics::bitsPerValue,
                     [](const Row& row) { return row.run.start.lanes[row.lane.lane].bitsPerValue; }),
        metricColumn(metrics::bytesPerToken,
                     [](const Row& row) { return row.lane.memory ? row.lane.memory->bytesPerToken : NAN; }),
        metricColumn(metrics::heldPerToken, [](const Row& row) { return row.lane.heldPerToken; }),
        metricColumn(metrics::compression, [](const Row& row) { return row.lane.compression; }),
        qualityColumn(metrics::klMean, &Quality::klMean),
        {"95% interval", "Of the mean KL, from resampling windows or blocks of one window.", Qt::AlignRight,
         intervalCell},
        qualityColumn(metrics::klP99, &Quality::klP99),
        qualityColumn(metrics::top1Agreement, &Quality::top1Agreement),
        qualityColumn(metrics::perplexity, &Quality::perplexity),
        metricColumn(
            metrics::microseconds,
            [](const Row& row) { return row.lane.decode ? microsecondsPerCall(*row.lane.decode) : NAN; }, "Decode"),
        {"Standing",
         "A KL under three times the noise floor is within rounding noise, and is not ranked; run again with Compute "
         "set to f32 and Reference to fp32 to tell such formats apart. Two formats are tied if their paired difference "
         "may be zero.",
         Qt::AlignHCenter, [](const Row& row) { return Cell{standingText(row), row.index}; }},
    };
    return table;
}

}  // namespace

void RankingModel::setRun(const Run& run) {
    beginResetModel();
    m_run = run;
    m_rows = run ? inRankOrder(run->lanes) : std::vector<LaneSummary>();
    endResetModel();
}

int RankingModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(m_rows.size());
}

int RankingModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(columns().size());
}

QVariant RankingModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const Row row{*m_run, m_rows[index.row()], index.row()};
    const Column& column = columns()[index.column()];
    switch (role) {
    case Qt::DisplayRole:
        return column.cell(row).text;
    case SortRole:
        return column.cell(row).order;
    case Qt::ToolTipRole:
        return plainTooltip(Scene{m_run, {}}.describeLane(row.lane.lane));
    case LaneRole:
        return row.lane.lane;
    case Qt::TextAlignmentRole:
        return (column.alignment | Qt::AlignVCenter).toInt();
    case Qt::DecorationRole:
        return index.column() == formatColumn ? laneColour(row.lane.lane) : QVariant();
    case Qt::ForegroundRole:
        return row.lane.standing == Standing::Failed ? alarmColour() : QVariant();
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
