#pragma once

#include <QWidget>
#include <string>
#include <vector>

class QLabel;
class QLineEdit;
class QPushButton;

namespace kvscope {

class FormatList;

// The formats to compare: a list to tick, and the ways to add to it.
class FormatPicker : public QWidget {
public:
    explicit FormatPicker(const std::vector<std::string>& ticked);

    std::vector<std::string> formats() const;

private:
    QLayout* headingRow();
    QLayout* typingRow();
    QLayout* sidesRow();
    QLayout* plansRow();

    QString typed() const;
    void checkTyped();
    void showMessage(const QString& message, bool isError);
    void add(const QString& format, bool tick);
    void savePlan(const QString& format, const QString& path);

    FormatList* m_list;
    QLineEdit* m_filter;
    QLabel* m_message;
    QLineEdit* m_typed;
    QPushButton* m_add;
    QPushButton* m_savePlan;
};

}  // namespace kvscope
