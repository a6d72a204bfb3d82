#pragma once

#include <QTreeWidget>

namespace kvscope {

// Things to pick with one click or with Enter, under headings.
class ChoiceList : public QTreeWidget {
    Q_OBJECT

public:
    struct Choice {
        QString value;
        QString label;
        QString detail;
        QString tooltip;
    };

    ChoiceList(const QString& name, const QString& accessibleName);

    // `whenEmpty` stands under the heading if there is nothing to choose.
    void addGroup(const QString& heading, const QList<Choice>& choices, const QString& whenEmpty);

signals:
    void chosen(const QString& value);

protected:
    void keyPressEvent(QKeyEvent* event) override;

private:
    void choose(const QTreeWidgetItem* item);
};

}  // namespace kvscope
