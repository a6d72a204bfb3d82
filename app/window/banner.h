#pragma once

#include <QWidget>

class QLabel;

namespace kvscope {

// A message above the results, which stays until it is dismissed or the next run or file comes.
class Banner : public QWidget {
public:
    Banner();

    void showError(const QString& message);
    void showWarning(const QString& message);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    void showMessage(const QString& message, const QColor& colour);

    QLabel* m_message;
    QColor m_colour;
};

}  // namespace kvscope
