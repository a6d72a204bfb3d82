#include "app/window/format_picker.h"

#include <QComboBox>
#include <QGridLayout>
#include <QLabel>
#include <QListWidget>
#include <QPushButton>

#include "engine/format/format.h"
#include "views/style.h"

namespace kvscope {

QStringList presetNames() {
    QStringList names;
    for (const Preset& preset : presets()) names << toQString(preset.name);
    return names;
}

FormatPicker::FormatPicker(const std::vector<std::string>& ticked) : m_list(new QListWidget) {
    m_list->setObjectName("formats");
    m_list->setSpacing(2);
    // Fusion outlines a tick box in a shade of the window's colour, which is lost on a dark list.
    QPalette outline;
    outline.setColor(QPalette::Window, QColor(0xc8, 0xcb, 0xd0));
    m_list->setPalette(outline);
    m_list->setAccessibleName("Formats to compare");
    m_list->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    for (const std::string& name : ticked) addItem(toQString(name), Qt::Checked);
    for (const QString& name : presetNames()) {
        if (m_list->findItems(name, Qt::MatchFixedString).isEmpty()) addItem(name, Qt::Unchecked);
    }

    auto* layout = new QGridLayout(this);
    layout->setContentsMargins({});
    layout->setColumnStretch(1, 1);
    layout->addWidget(new QLabel("Formats to compare"), 0, 0, 1, 3);
    layout->addWidget(m_list, 1, 0, 1, 3);
    layout->addWidget(new QLabel("Set K and V apart"), 2, 0, 1, 3);
    const auto addSide = [&](Side side, const QString& first) {
        auto* choice = new QComboBox;
        choice->setObjectName("format" + sideName(side));
        choice->setAccessibleName("Format of " + sideName(side));
        choice->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
        choice->addItems(presetNames());
        choice->setCurrentText(first);
        layout->addWidget(new QLabel(sideName(side)), 3 + side, 0);
        layout->addWidget(choice, 3 + side, 1);
        return choice;
    };
    const QComboBox* keys = addSide(Keys, "q8_0");
    const QComboBox* values = addSide(Values, "q4_0");
    auto* add = new QPushButton("Add");
    add->setObjectName("addMix");
    add->setToolTip("Add this pair to the formats to compare");
    add->setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Preferred);
    add->setFixedWidth(3 * fontMetrics().height());
    layout->addWidget(add, 3, 2, 2, 1);
    connect(add, &QPushButton::clicked, this,
            [this, keys, values] { tick("k=" + keys->currentText() + ",v=" + values->currentText()); });
}

std::vector<std::string> FormatPicker::formats() const {
    std::vector<std::string> names;
    for (int row = 0; row < m_list->count(); ++row) {
        const QListWidgetItem& item = *m_list->item(row);
        if (item.checkState() == Qt::Checked) names.push_back(item.text().toStdString());
    }
    return names;
}

void FormatPicker::addItem(const QString& name, Qt::CheckState state) {
    auto* item = new QListWidgetItem(name, m_list);
    item->setCheckState(state);
    const auto preset = std::ranges::find(presets(), name.toLower().toStdString(), &Preset::name);
    item->setToolTip(plainTooltip(preset != presets().end() ? toQString(preset->about) : name));
}

void FormatPicker::tick(const QString& name) {
    if (m_list->findItems(name, Qt::MatchFixedString).isEmpty()) addItem(name, Qt::Checked);
    m_list->setCurrentItem(m_list->findItems(name, Qt::MatchFixedString).front());
    m_list->currentItem()->setCheckState(Qt::Checked);
}

}  // namespace kvscope
