#pragma once

#include <QAbstractTableModel>

#include "views/scene.h"

namespace kvscope {

// A run's lanes in the order of their rank.
class RankingModel : public QAbstractTableModel {
public:
    enum Role : int { LaneRole = Qt::UserRole, SortRole };

    static constexpr int formatColumn = 1;

    struct Cell {
        QString text;
        QVariant order;
        QString detail{};  // for its tooltip
    };

    using QAbstractTableModel::QAbstractTableModel;

    void setScene(const Scene& scene);
    // Whether a column has anything to say of this run and baseline.
    static bool applies(int column, const Scene& scene);

    int rowCount(const QModelIndex& parent) const override;
    int columnCount(const QModelIndex& parent) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    struct LaneRow {
        int lane = 0;
        bool failed = false;
        QColor colour;
        QString about;
        std::vector<Cell> cells;
    };

    std::vector<LaneRow> m_rows;
};

}  // namespace kvscope
