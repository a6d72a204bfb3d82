#pragma once

#include <QWidget>

class QLabel;
class QToolButton;

namespace kvscope {

// A message above the results, which stays until it is dismissed or the next run or file comes.
class Banner : public QWidget {
public:
    Banner();

    void showError(const QString& message);
    void showWarning(const QString& message);
    // Puts a button for it beside the message on show.
    void offer(QAction* action);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    void showMessage(const QString& message, const QColor& colour);

    QLabel* m_message;
    QToolButton* m_offer;
    QColor m_colour;
};

}  // namespace kvscope
