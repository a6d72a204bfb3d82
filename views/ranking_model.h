#pragma once

#include <QAbstractTableModel>

#include "views/run_snapshot.h"

namespace kvscope {

// A run's lanes in the order of their rank.
class RankingModel : public QAbstractTableModel {
public:
    enum Role : int { LaneRole = Qt::UserRole, SortRole };

    static constexpr int formatColumn = 1;
    static constexpr int heldColumn = 4;

    using QAbstractTableModel::QAbstractTableModel;

    void setRun(const Run& run);

    int rowCount(const QModelIndex& parent) const override;
    int columnCount(const QModelIndex& parent) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    Run m_run;
    std::vector<LaneSummary> m_rows;
};

}  // namespace kvscope
