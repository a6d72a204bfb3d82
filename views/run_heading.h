#pragma once

#include <QWidget>

#include "views/selection.h"

class QLabel;

namespace kvscope {

// What ran, where and how far, and against which other run.
class RunHeading : public QWidget {
public:
    explicit RunHeading(const Selection& selection);

private:
    void showRun(const RunSnapshot& run);

    QLabel* m_recording;
    QLabel* m_subject;
    QLabel* m_conditions;
    QLabel* m_remarks;
    QLabel* m_baseline;
};

}  // namespace kvscope
