#include "views/ranking_table.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QScrollBar>
#include <QStyledItemDelegate>
#include <numeric>

#include "views/style.h"

namespace kvscope {
namespace {

constexpr int mostRowsInSight = 13;

// Marks the selected row as the figures do, with a tint: a solid fill would hide the format's colour.
class TintingDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QStyleOptionViewItem plain = option;
        plain.state &= ~(QStyle::State_Selected | QStyle::State_HasFocus);
        if (option.state.testFlag(QStyle::State_Selected))
            painter->fillRect(option.rect, selectionTint(option.palette));
        QStyledItemDelegate::paint(painter, plain, index);
    }

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        return QStyledItemDelegate::sizeHint(option, index) + QSize(0, 2);
    }
};

}  // namespace

RankingTable::RankingTable(Selection& selection) : m_selection(selection) {
    setObjectName("ranking");
    setAccessibleName("Ranked formats");
    m_sorted.setSourceModel(&m_ranking);
    m_sorted.setSortRole(RankingModel::SortRole);
    QTreeView::setModel(&m_sorted);
    setItemDelegate(new TintingDelegate(this));
    setRootIsDecorated(false);
    setTextElideMode(Qt::ElideMiddle);
    setUniformRowHeights(true);
    setAlternatingRowColors(true);
    setAllColumnsShowFocus(true);
    setIconSize(QSize(2, 2) * fontMetrics().height() / 3);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    setSortingEnabled(true);
    sortByColumn(0, Qt::AscendingOrder);
    header()->setMinimumSectionSize(fontMetrics().height());
    connect(horizontalScrollBar(), &QScrollBar::rangeChanged, this, &QWidget::updateGeometry);
    connect(&selection, &Selection::runChanged, this, &RankingTable::showRun);
    connect(&selection, &Selection::baselineChanged, this, &RankingTable::showRun);
    connect(&selection, &Selection::differencesChanged, this, &RankingTable::showRun);
    connect(&selection, &Selection::placeChanged, this, &RankingTable::showPlace);
}

QSize RankingTable::sizeHint() const {
    const int rows = std::min(m_sorted.rowCount(), mostRowsInSight);
    const int scrollBar = horizontalScrollBar()->maximum() > 0 ? horizontalScrollBar()->sizeHint().height() : 0;
    return {0, header()->sizeHint().height() + rows * sizeHintForRow(0) + scrollBar + 2 * frameWidth()};
}

QSize RankingTable::minimumSizeHint() const {
    return sizeHint();
}

void RankingTable::showRun() {
    if (!m_selection.run()) return;
    const Scene scene = sceneOf(m_selection);
    m_ranking.setScene(scene);
    for (int column = 0; column < m_sorted.columnCount(); ++column) {
        setColumnHidden(column, !RankingModel::applies(column, scene));
    }
    fitColumns();
    showPlace();
    updateGeometry();
}

// Where room is short, long names of formats give way before figures do.
void RankingTable::fitColumns() {
    if (!isVisible()) return;
    const int gap = fontMetrics().height() / 2;
    std::vector<int> widths;
    for (int column = 0; column < m_sorted.columnCount(); ++column) {
        const QString heading = m_sorted.headerData(column, Qt::Horizontal).toString();
        const int width = std::max(sizeHintForColumn(column) + gap, fontMetrics().horizontalAdvance(heading) + 2 * gap);
        widths.push_back(isColumnHidden(column) ? 0 : width);
    }
    const int spare = viewport()->width() - std::reduce(widths.begin(), widths.end());
    int& names = widths[RankingModel::formatColumn];
    names = std::clamp(names + spare, std::min(names, 20 * gap), names);
    const int padding = std::clamp(spare / static_cast<int>(widths.size()), 0, 4 * gap);
    for (int column = 0; column < std::ssize(widths); ++column) {
        if (!isColumnHidden(column)) setColumnWidth(column, widths[column] + padding);
    }
}

void RankingTable::resizeEvent(QResizeEvent* event) {
    QTreeView::resizeEvent(event);
    fitColumns();
}

void RankingTable::showEvent(QShowEvent* /*event*/) {
    fitColumns();
}

void RankingTable::showPlace() {
    const QModelIndexList rows =
        m_sorted.match(m_sorted.index(0, 0), RankingModel::LaneRole, m_selection.place().lane, 1, Qt::MatchExactly);
    if (rows.isEmpty() || rows.front().row() == currentIndex().row()) return;
    // A live update must not scroll the table from under the user.
    setAutoScroll(false);
    setCurrentIndex(rows.front());
    setAutoScroll(true);
}

void RankingTable::currentChanged(const QModelIndex& current, const QModelIndex& previous) {
    QTreeView::currentChanged(current, previous);
    if (current.isValid()) m_selection.selectLane(current.data(RankingModel::LaneRole).toInt());
}

void RankingTable::keyPressEvent(QKeyEvent* event) {
    event->matches(QKeySequence::Copy) ? QGuiApplication::clipboard()->setText(asText())
                                       : QTreeView::keyPressEvent(event);
}

QString RankingTable::asText() const {
    QString text;
    for (int row = -1; row < m_sorted.rowCount(); ++row) {
        QStringList cells;
        for (int column = 0; column < m_sorted.columnCount(); ++column) {
            if (isColumnHidden(column)) continue;
            const QVariant cell =
                row < 0 ? m_sorted.headerData(column, Qt::Horizontal) : m_sorted.index(row, column).data();
            cells << cell.toString();
        }
        text += copiedLine(cells);
    }
    return text;
}

}  // namespace kvscope
