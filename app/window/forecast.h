#pragma once

#include <QTimer>
#include <QWidget>

#include "app/window/inquiry.h"

class QLabel;

namespace kvscope {

// What the worker expects a set-up to take, or why it would refuse it.
class Forecast : public QWidget {
    Q_OBJECT

public:
    explicit Forecast(const WorkerSite& site);

    // Asks after a pause, in which more changes may come.
    void estimate(const CompareRequest& request);
    void cancel(const QString& why);
    bool waiting() const { return m_pause.isActive() || m_inquiry.waiting(); }

signals:
    void refused(const QString& cause);

private:
    void showAnswer(const WorkerAnswer& answer);
    void showText(const QString& headline, const QString& detail, const QString& tooltip);

    Inquiry m_inquiry;
    QTimer m_pause;
    std::optional<CompareRequest> m_request;
    QLabel* m_headline;
    QLabel* m_detail;
};

}  // namespace kvscope
