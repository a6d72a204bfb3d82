#include "views/place_bar.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QSpinBox>

namespace kvscope {

PlaceBar::PlaceBar(Selection& selection)
    : m_selection(selection), m_side(new QComboBox), m_layer(new QSpinBox), m_head(new QSpinBox) {
    m_side->addItems({"K", "V"});
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 2);
    const auto add = [&](const QString& name, const QString& label, QWidget* control) {
        auto* caption = new QLabel(label);
        caption->setBuddy(control);
        control->setObjectName(name);
        control->setMinimumWidth(3 * fontMetrics().height());
        layout->addWidget(caption);
        layout->addWidget(control);
    };
    add("side", "&Side", m_side);
    add("layer", "&Layer", m_layer);
    add("head", "KV h&ead", m_head);
    setEnabled(false);

    connect(m_side, &QComboBox::currentIndexChanged, this, &PlaceBar::selectPlace);
    connect(m_layer, &QSpinBox::valueChanged, this, &PlaceBar::selectPlace);
    connect(m_head, &QSpinBox::valueChanged, this, &PlaceBar::selectPlace);
    connect(&selection, &Selection::runChanged, this, &PlaceBar::showPlace);
    connect(&selection, &Selection::placeChanged, this, &PlaceBar::showPlace);
}

void PlaceBar::showPlace() {
    const Run& run = m_selection.run();
    const Place& place = m_selection.place();
    const auto show = [](QSpinBox* box, int value, int count) {
        const QSignalBlocker blocker(box);
        // Setting either again would undo what the user is typing.
        if (box->maximum() != count - 1) box->setMaximum(count - 1);
        if (box->value() != value) box->setValue(value);
    };
    if (!run) return;
    setEnabled(true);
    show(m_layer, place.layer, run->layerCount());
    show(m_head, place.head, run->start.layers[place.layer].kvHeads);
    const QSignalBlocker blocker(m_side);
    m_side->setCurrentIndex(place.side);
}

void PlaceBar::selectPlace() {
    m_selection.select(
        {m_selection.place().lane, m_layer->value(), m_head->value(), static_cast<Side>(m_side->currentIndex())});
}

}  // namespace kvscope
