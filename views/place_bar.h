#pragma once

#include <QWidget>

#include "views/selection.h"

class QComboBox;
class QSpinBox;

namespace kvscope {

// Shows the selected side, layer and head, and lets the keyboard change them.
class PlaceBar : public QWidget {
public:
    explicit PlaceBar(Selection& selection);

private:
    void showPlace();
    void selectPlace();

    Selection& m_selection;
    QComboBox* m_side;
    QSpinBox* m_layer;
    QSpinBox* m_head;
};

// Commands with shortcuts that move the selection and set the baseline.
QList<QAction*> placeActions(Selection& selection, QObject* parent);

}  // namespace kvscope
