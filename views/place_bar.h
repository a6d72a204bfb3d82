#pragma once

#include <QWidget>

#include "views/selection.h"

class QComboBox;
class QSpinBox;

namespace kvscope {

// Shows the selected place and the baseline, and lets the keyboard change them.
class PlaceBar : public QWidget {
public:
    explicit PlaceBar(Selection& selection);

private:
    void showRun();
    void showPlace();
    void showBaseline();
    void selectPlace();
    void chooseBaseline(int index);

    Selection& m_selection;
    QStringList m_names;
    QComboBox* m_lane;
    QComboBox* m_side;
    QSpinBox* m_layer;
    QSpinBox* m_head;
    QSpinBox* m_position;
    QComboBox* m_baseline;
};

// Commands with shortcuts that move the selection and set the baseline.
QList<QAction*> placeActions(Selection& selection, QObject* parent);

}  // namespace kvscope
