#pragma once

#include <QStyledItemDelegate>

namespace kvscope {

// Makes a list's rows high enough to hit and to tell apart.
class RoomyRows : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        return QStyledItemDelegate::sizeHint(option, index) + QSize(0, option.fontMetrics.height() / 3);
    }
};

}  // namespace kvscope
