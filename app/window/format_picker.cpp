#include "app/window/format_picker.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QFileInfo>
#include <QLineEdit>
#include <QPushButton>

#include "app/window/file_dialogs.h"
#include "app/window/format_list.h"
#include "app/window/format_texts.h"
#include "engine/format/engines.h"
#include "engine/format/plan_file.h"
#include "engine/format/typed_values.h"
#include "engine/support/files.h"
#include "engine/support/wording.h"
#include "views/plain_label.h"

namespace kvscope {
namespace {

QStringList toQStrings(const std::vector<std::string>& texts) {
    QStringList list;
    for (const std::string& text : texts) list << toQString(text);
    return list;
}

QPushButton* newButton(const QString& name, const QString& text, const QString& about) {
    auto* button = new QPushButton(text);
    button->setObjectName(name);
    button->setToolTip(plainTooltip(about));
    return button;
}

}  // namespace

FormatPicker::FormatPicker(const std::vector<std::string>& ticked)
    : m_list(new FormatList(toQStrings(ticked))),
      m_filter(new QLineEdit),
      m_message(plainLabel("formatMessage")),
      m_typed(new QLineEdit),
      m_add(newButton("addFormat", "Add", "Add the typed format to those to compare, and remember it")),
      m_savePlan(newButton("savePlan", "Save as plan…",
                           "Write the typed format as a plan, in which single layers can then be given others")) {
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(4);
    layout->addLayout(headingRow());
    layout->addWidget(m_list, 1);
    // Above the field, which then stays in place as the message grows.
    layout->addWidget(m_message);
    layout->addLayout(typingRow());
    layout->addLayout(sidesRow());
    layout->addLayout(plansRow());
    layout->addLayout(weightsRow());
    checkTyped();
    connect(m_list, &FormatList::tickedChanged, this, &FormatPicker::changed);
}

QLayout* FormatPicker::headingRow() {
    auto* heading = new QLabel;
    heading->setObjectName("tickedCount");
    const auto count = [this, heading] { heading->setText(QString("%1 ticked").arg(m_list->ticked().size())); };
    connect(m_list, &FormatList::tickedChanged, this, count);
    count();
    m_filter->setObjectName("formatFilter");
    m_filter->setAccessibleName("Filter of the formats");
    m_filter->setPlaceholderText("filter, as in: vllm fp8");
    m_filter->setClearButtonEnabled(true);
    connect(m_filter, &QLineEdit::textChanged, m_list, &FormatList::filter);
    auto* row = new QHBoxLayout;
    row->addWidget(m_filter, 1);
    row->addWidget(heading);
    return row;
}

QLayout* FormatPicker::typingRow() {
    m_typed->setObjectName("typedFormat");
    m_typed->setAccessibleName("A format of your own");
    m_typed->setPlaceholderText("your own, as in: q4_0+sinks=4");
    m_typed->setToolTip(axesTooltip());
    m_add->setFixedWidth(3 * fontMetrics().height());
    connect(m_typed, &QLineEdit::textChanged, this, &FormatPicker::checkTyped);
    connect(m_typed, &QLineEdit::returnPressed, m_add, &QPushButton::click);
    connect(m_add, &QPushButton::clicked, this, [this] { add(typed(), true); });
    connect(m_list, &FormatList::wantedForEditing, this, [this](const QString& format) {
        m_typed->setText(format);
        m_typed->setFocus();
    });
    auto* row = new QHBoxLayout;
    row->addWidget(m_typed, 1);
    row->addWidget(m_add);
    return row;
}

QLayout* FormatPicker::sidesRow() {
    auto* row = new QHBoxLayout;
    const auto addSide = [&](Side side, const QString& first) {
        auto* choice = new QComboBox;
        choice->setObjectName("format" + sideName(side));
        choice->setAccessibleName("Format of " + sideName(side));
        choice->setToolTip("Sets K and V apart in the field above");
        choice->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
        choice->addItems(presetNames(plainEngine));
        choice->setCurrentText(first);
        choice->view()->setMinimumWidth(choice->sizeHint().width());
        row->addWidget(new QLabel(sideName(side)));
        row->addWidget(choice, 1);
        return choice;
    };
    const QComboBox* keys = addSide(Keys, "q8_0");
    const QComboBox* values = addSide(Values, "q4_0");
    for (const QComboBox* choice : {keys, values}) {
        connect(choice, &QComboBox::activated, this,
                [this, keys, values] { m_typed->setText("k=" + keys->currentText() + ",v=" + values->currentText()); });
    }
    return row;
}

QLayout* FormatPicker::plansRow() {
    QPushButton* open = newButton("openPlan", "Add a plan…", "Choose a JSON file that gives layers their formats");
    connect(open, &QPushButton::clicked, this,
            [this] { askWhichPlan(*this, [this](const QString& path) { add(path, true); }); });
    connect(m_savePlan, &QPushButton::clicked, this, [this] {
        askWhereToSavePlan(*this, [this, format = typed()](const QString& path) { savePlan(format, path); });
    });
    auto* row = new QHBoxLayout;
    row->addWidget(open);
    row->addWidget(m_savePlan);
    return row;
}

QLayout* FormatPicker::weightsRow() {
    auto* row = new QHBoxLayout;
    row->addWidget(new QLabel("Weights"));
    const auto addLayers = [&](const QString& name, const QString& layers) {
        auto* choice = new QComboBox;
        choice->setObjectName(name);
        choice->setAccessibleName("Weights of " + layers);
        choice->setToolTip(
            plainTooltip("Also runs the reference and each ticked format, plans aside, with the weights of the " +
                         layers + " layers rounded so. In w4a8, weights have 4 bits and activations 8."));
        choice->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
        for (const std::string_view type : split(weightTypeNames, '|'))
            choice->addItem(layers + ": " + toQString(type), toQString(type));
        choice->view()->setMinimumWidth(choice->sizeHint().width());
        connect(choice, &QComboBox::currentIndexChanged, this, &FormatPicker::changed);
        row->addWidget(choice, 1);
        return choice;
    };
    m_attentionWeights = addLayers("attentionWeights", "attention");
    m_mlpWeights = addLayers("mlpWeights", "MLP");
    return row;
}

std::vector<std::string> FormatPicker::lanes(const std::string& reference) const {
    std::vector<std::string> names = formats();
    const std::string attention = m_attentionWeights->currentData().toString().toStdString();
    const std::string mlp = m_mlpWeights->currentData().toString().toStdString();
    std::vector<std::string> parts;
    if (m_attentionWeights->currentIndex() > 0) parts.push_back("attention=" + attention);
    if (m_mlpWeights->currentIndex() > 0) parts.push_back("mlp=" + mlp);
    if (parts.empty() || isPlanFile(reference)) return names;
    std::vector<std::string> caches = names;
    std::erase_if(caches, isPlanFile);
    for (std::string& name : crossedWithWeights(caches, reference, {attention == mlp ? mlp : joined(parts, ",")})) {
        if (!std::ranges::contains(names, name)) names.push_back(std::move(name));
    }
    return names;
}

std::vector<std::string> FormatPicker::formats() const {
    std::vector<std::string> names;
    for (const QString& name : m_list->ticked()) names.push_back(name.toStdString());
    return names;
}

void FormatPicker::setFormats(const std::vector<std::string>& formats) {
    for (QComboBox* choice : {m_attentionWeights, m_mlpWeights}) choice->setCurrentIndex(0);
    tickOnly(formats);
}

void FormatPicker::tickOnly(const std::vector<std::string>& formats) {
    m_filter->clear();
    m_list->tickOnly(toQStrings(formats));
    m_list->filter({});
}

void FormatPicker::tickFormatsOf(const std::string& engine) {
    std::vector<std::string> names = engine.empty() ? defaultFormats() : formatsOfEngine(engine);
    const QStringList known = presetNames();
    std::ranges::copy_if(formats(), std::back_inserter(names),
                         [&](const std::string& name) { return !known.contains(toQString(name)); });
    tickOnly(names);
}

// In one spelling, so that a format is listed once; a plan by a path that holds wherever the next start is.
QString FormatPicker::typed() const {
    const QString text = m_typed->text().trimmed();
    return isPlanFile(text.toStdString()) ? QFileInfo(typedPath(text)).absoluteFilePath() : text.toLower().remove(' ');
}

void FormatPicker::checkTyped() {
    const QString format = typed();
    const FormatCheck check = format.isEmpty() ? FormatCheck{} : checkFormat(format);
    showMessage(check.message, !check.valid);
    m_add->setEnabled(check.valid);
    m_savePlan->setEnabled(check.valid && !isPlanFile(format.toStdString()));
}

void FormatPicker::showMessage(const QString& message, bool isError) {
    constexpr int longestMessage = 300;
    QPalette colours;
    if (isError) colours.setColor(QPalette::WindowText, alarmColour());
    m_message->setPalette(colours);
    m_message->setText(message.size() > longestMessage
                           ? message.left(longestMessage / 2) + "…" + message.right(longestMessage / 2)
                           : message);
    m_message->setToolTip(plainTooltip(message));
    m_message->setVisible(!message.isEmpty());
}

void FormatPicker::add(const QString& format, bool tick) {
    const FormatCheck check = checkFormat(format);
    showMessage(check.valid ? QString() : check.message, true);
    if (!check.valid) return;
    m_filter->clear();
    m_list->add(format, tick);
}

void FormatPicker::savePlan(const QString& format, const QString& path) {
    try {
        requireOutputs({path.toStdString()}, {});
        writeFile(path.toStdString(), planOf(format.toStdString()));
        add(path, false);
    } catch (const std::exception& error) {
        showMessage(QString::fromUtf8(error.what()), true);
    }
}

}  // namespace kvscope
