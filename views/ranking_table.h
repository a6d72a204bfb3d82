#pragma once

#include <QSortFilterProxyModel>
#include <QTreeView>

#include "views/ranking_model.h"
#include "views/selection.h"

namespace kvscope {

// The ranked formats. Its current row is the selected lane; it sorts by any column and copies as tab-separated text.
class RankingTable : public QTreeView {
public:
    explicit RankingTable(Selection& selection);

    // As high as its rows, up to a number beyond which it scrolls.
    QSize sizeHint() const override;
    QSize minimumSizeHint() const override;

protected:
    void currentChanged(const QModelIndex& current, const QModelIndex& previous) override;
    void keyPressEvent(QKeyEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void showEvent(QShowEvent* event) override;

private:
    void showRun();
    void fitColumns();
    void showPlace();
    QString asText() const;

    Selection& m_selection;
    RankingModel m_ranking;
    QSortFilterProxyModel m_sorted;
};

}  // namespace kvscope
