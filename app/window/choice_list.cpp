#include "app/window/choice_list.h"

#include <QHeaderView>
#include <QKeyEvent>

#include "app/window/roomy_rows.h"
#include "views/style.h"

namespace kvscope {

ChoiceList::ChoiceList(const QString& name, const QString& accessibleName) {
    setObjectName(name);
    setAccessibleName(accessibleName);
    setColumnCount(2);
    setHeaderHidden(true);
    setRootIsDecorated(false);
    setItemsExpandable(false);
    setIndentation(fontMetrics().height() / 2);
    setTextElideMode(Qt::ElideMiddle);
    setItemDelegate(new RoomyRows(this));
    header()->setStretchLastSection(false);
    header()->setSectionResizeMode(0, QHeaderView::Stretch);
    header()->setSectionResizeMode(1, QHeaderView::ResizeToContents);
    connect(this, &QTreeWidget::itemClicked, this, &ChoiceList::choose);
}

void ChoiceList::addGroup(const QString& heading, const QList<Choice>& choices, const QString& whenEmpty) {
    auto* group = new QTreeWidgetItem(this, {heading});
    QFont bold = font();
    bold.setBold(true);
    group->setFont(0, bold);
    group->setFlags(Qt::ItemIsEnabled);
    group->setExpanded(true);
    for (const Choice& choice : choices) {
        auto* item = new QTreeWidgetItem(group, {choice.label, choice.detail});
        item->setData(0, Qt::UserRole, choice.value);
        item->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
        for (const int column : {0, 1}) item->setToolTip(column, plainTooltip(choice.tooltip));
    }
    if (choices.isEmpty()) (new QTreeWidgetItem(group, {whenEmpty}))->setFlags({});
}

void ChoiceList::choose(const QTreeWidgetItem* item) {
    const QString value = item != nullptr ? item->data(0, Qt::UserRole).toString() : QString();
    if (!value.isEmpty()) emit chosen(value);
}

void ChoiceList::keyPressEvent(QKeyEvent* event) {
    if (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) return choose(currentItem());
    QTreeWidget::keyPressEvent(event);
}

}  // namespace kvscope
