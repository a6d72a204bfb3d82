#include "views/place_bar.h"

#include <QAbstractItemView>
#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QSpinBox>

#include "views/style.h"

namespace kvscope {
namespace {

// Whether an entry of the baseline's list is a lane of the other run.
constexpr int otherRunRole = Qt::UserRole + 1;

QIcon laneIcon(const Selection& selection, int lane) {
    QPixmap pixmap(32, 32);
    pixmap.fill(swatchColour(selection.swatchOf(lane)));
    return pixmap;
}

QComboBox* narrowChoice(int letters) {
    auto* choice = new QComboBox;
    choice->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    choice->setMinimumContentsLength(letters);
    choice->setMaxVisibleItems(30);
    choice->setIconSize(QSize(2, 2) * choice->fontMetrics().height() / 3);
    return choice;
}

void widenList(QComboBox& choice) {
    choice.view()->setMinimumWidth(choice.view()->sizeHintForColumn(0) + 2 * choice.fontMetrics().height());
}

}  // namespace

PlaceBar::PlaceBar(Selection& selection)
    : m_selection(selection),
      m_lane(narrowChoice(13)),
      m_side(new QComboBox),
      m_layer(new QSpinBox),
      m_head(new QSpinBox),
      m_position(new QSpinBox),
      m_baseline(narrowChoice(9)) {
    m_side->addItems({"K", "V"});
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 2);
    layout->setSpacing(4);
    const auto add = [&](const QString& name, const QString& label, const QString& about, QWidget* control) {
        control->setObjectName(name);
        control->setToolTip(about);
        control->setAccessibleName(about);
        if (!label.isEmpty()) {
            auto* caption = new QLabel(label);
            caption->setBuddy(control);
            layout->addWidget(caption);
        }
        layout->addWidget(control);
    };
    add("lane", {}, "The selected format", m_lane);
    add("side", {}, "Keys or values", m_side);
    add("layer", "&Layer", "The selected layer", m_layer);
    add("head", "H&ead", "The selected KV head", m_head);
    add("position", "&Position", "The selected position in its window", m_position);
    add("baseline", "&Baseline", "What differences are taken from: a format or a saved run", m_baseline);
    setEnabled(false);

    for (QComboBox* choice : {m_lane, m_side})
        connect(choice, &QComboBox::currentIndexChanged, this, &PlaceBar::selectPlace);
    for (QSpinBox* box : {m_layer, m_head, m_position})
        connect(box, &QSpinBox::valueChanged, this, &PlaceBar::selectPlace);
    connect(m_baseline, &QComboBox::activated, this, &PlaceBar::chooseBaseline);
    connect(&selection, &Selection::runChanged, this, &PlaceBar::showRun);
    connect(&selection, &Selection::placeChanged, this, &PlaceBar::showPlace);
    connect(&selection, &Selection::baselineChanged, this, &PlaceBar::showBaseline);
}

void PlaceBar::showRun() {
    if (!m_selection.run()) return;
    QStringList names;
    for (const LaneSummary& lane : m_selection.run()->lanes) names << toQString(lane.name);
    // Filling a list again would disturb a user who has it open.
    const bool renamed = std::exchange(m_names, names) != names;
    if (renamed) {
        const QSignalBlocker blocker(m_lane);
        m_lane->clear();
        for (int lane = 0; lane < names.size(); ++lane) m_lane->addItem(laneIcon(m_selection, lane), names[lane]);
        widenList(*m_lane);
    }
    if (renamed || !m_baseline->view()->isVisible()) showBaseline();
    // The first digit of a number may name a layer that cannot be selected.
    m_layer->setKeyboardTracking(std::ssize(m_selection.run()->cachedLayers) == m_selection.run()->layerCount());
    setEnabled(true);
    showPlace();
}

void PlaceBar::showBaseline() {
    const Baseline& baseline = m_selection.baseline();
    m_baseline->clear();
    const auto add = [&](const QIcon& icon, const QString& text, int lane, bool ofOtherRun) {
        m_baseline->addItem(icon, text, lane);
        m_baseline->setItemData(m_baseline->count() - 1, ofOtherRun, otherRunRole);
        if (lane == baseline.lane && ofOtherRun == (baseline.run != nullptr))
            m_baseline->setCurrentIndex(m_baseline->count() - 1);
    };
    for (int lane = 0; lane < m_names.size(); ++lane) add(laneIcon(m_selection, lane), m_names[lane], lane, false);
    if (baseline.run) {
        add({}, baseline.name + ": the same format", Baseline::sameFormat, true);
        for (const LaneSummary& lane : baseline.run->lanes)
            add({}, baseline.name + ": " + toQString(lane.name), lane.lane, true);
    }
    m_baseline->addItem("Another run…");
    widenList(*m_baseline);
}

void PlaceBar::chooseBaseline(int index) {
    if (index == m_baseline->count() - 1) {
        showBaseline();
        emit m_selection.baselineRunWanted();
        return;
    }
    Baseline baseline = m_baseline->itemData(index, otherRunRole).toBool() ? m_selection.baseline() : Baseline();
    baseline.lane = m_baseline->itemData(index).toInt();
    m_selection.setBaseline(baseline);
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
    show(m_layer, place.layer, run->layerCount());
    show(m_head, place.head, run->start.layers[place.layer].kvHeads);
    show(m_position, place.position, run->start.ctx);
    for (const auto& [choice, index] :
         {std::pair(m_lane, place.lane), std::pair<QComboBox*, int>(m_side, place.side)}) {
        const QSignalBlocker blocker(choice);
        if (choice->currentIndex() != index) choice->setCurrentIndex(index);
    }
}

void PlaceBar::selectPlace() {
    const Place& before = m_selection.place();
    // The arrows pass over the layers that have no cache.
    if (const int moved = m_layer->value() - before.layer; std::abs(moved) == 1) {
        m_selection.step(0, moved, 0, 0);
        return showPlace();
    }
    m_selection.select({m_lane->currentIndex(), m_layer->value(), m_head->value(),
                        static_cast<Side>(m_side->currentIndex()), before.window, m_position->value(), before.channel});
    showPlace();
}

}  // namespace kvscope
