#pragma once

#include <QWidget>
#include <string>
#include <vector>

class QComboBox;
class QLabel;
class QLineEdit;
class QPushButton;

namespace kvscope {

class FormatList;

// The formats to compare: a list to tick, and the ways to add to it.
class FormatPicker : public QWidget {
    Q_OBJECT

public:
    explicit FormatPicker(const std::vector<std::string>& ticked);

    std::vector<std::string> formats() const;
    // The ticked formats, and then the reference and each that is no plan with the chosen weights.
    std::vector<std::string> lanes(const std::string& reference) const;
    // The weights go back to those stored, since these names hold their own.
    void setFormats(const std::vector<std::string>& formats);
    // Ticks what the engine offers, or the usual formats without one. The user's own stay ticked.
    void tickFormatsOf(const std::string& engine);
    // Lists a format or a plan, or says what is wrong with it.
    void add(const QString& format, bool tick);

signals:
    void changed();

private:
    QLayout* headingRow();
    QLayout* weightsRow();
    void tickOnly(const std::vector<std::string>& formats);
    QLayout* typingRow();
    QLayout* sidesRow();
    QLayout* plansRow();

    QString typed() const;
    void checkTyped();
    void showMessage(const QString& message, bool isError);
    void savePlan(const QString& format, const QString& path);

    FormatList* m_list;
    QLineEdit* m_filter;
    QLabel* m_message;
    QLineEdit* m_typed;
    QPushButton* m_add;
    QPushButton* m_savePlan;
    QComboBox* m_attentionWeights = nullptr;
    QComboBox* m_mlpWeights = nullptr;
};

}  // namespace kvscope
