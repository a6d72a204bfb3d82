#include "app/window/setup_panel.h"

#include <QComboBox>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QSpinBox>
#include <QToolButton>
#include <limits>

#include "app/window/file_dialogs.h"
#include "app/window/format_picker.h"
#include "app/window/format_texts.h"
#include "app/window/target_field.h"
#include "views/criteria_fields.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr int anyCount = std::numeric_limits<int>::max();
enum TextKind : uint8_t { PlainText, TokenIds };

// `option` is the field's name on the command line, which the worker's messages use.
template <typename Field>
Field* addField(QFormLayout& form, const QString& label, const QString& option, const QString& about) {
    auto* field = new Field;
    field->setObjectName(option);
    field->setToolTip(plainTooltip(about + " (--" + option + ")"));
    field->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    label.isEmpty() ? form.addRow(field) : form.addRow(label, field);
    return field;
}

// Zero leaves the choice to the engine, and reads as `zeroText`.
QSpinBox* counting(QSpinBox* box, int value, int most, const QString& zeroText) {
    box->setRange(zeroText.isEmpty() ? 1 : 0, most);
    box->setSpecialValueText(zeroText);
    box->setValue(value);
    return box;
}

QComboBox* choosing(QComboBox* box, const QStringList& options, const std::string& chosen) {
    box->addItems(options);
    if (!chosen.empty() && box->findText(toQString(chosen)) < 0) box->addItem(toQString(chosen));
    box->setCurrentText(toQString(chosen));
    return box;
}

std::string pathIn(const QLineEdit& field) {
    return typedPath(field.text()).toStdString();
}

QFormLayout* newForm() {
    auto* form = new QFormLayout;
    form->setContentsMargins({});
    form->setFieldGrowthPolicy(QFormLayout::AllNonFixedFieldsGrow);
    form->setVerticalSpacing(4);
    return form;
}

}  // namespace

QBoxLayout* headedColumn(const QString& heading) {
    auto* label = new QLabel(heading);
    QFont bold = label->font();
    bold.setBold(true);
    bold.setPointSizeF(bold.pointSizeF() * 1.15);
    label->setFont(bold);
    auto* column = new QVBoxLayout;
    column->setSpacing(6);
    column->addWidget(label);
    return column;
}

SetupPanel::SetupPanel(const CompareRequest& request, TargetField* target, QWidget* models, QWidget* devices)
    : m_target(target), m_criteria(new CriteriaFields("setup")), m_formats(new FormatPicker(request.formats)) {
    setObjectName("setup");
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(fontMetrics().height());
    layout->addLayout(modelColumn(request, models), 11);
    layout->addLayout(optionsColumn(request, devices), 9);
    QBoxLayout* formats = headedColumn("3  Formats to compare");
    formats->addWidget(m_criteria);
    formats->addWidget(m_formats, 1);
    layout->addLayout(formats, 10);

    connect(m_criteria, &CriteriaFields::engineChosen, this, [this] { m_formats->tickFormatsOf(criteria().engine); });
    connect(m_formats, &FormatPicker::changed, this, &SetupPanel::changed);
    for (const QLineEdit* field : {m_model, m_text}) {
        connect(field, &QLineEdit::editingFinished, this, &SetupPanel::changed);
        connect(field, &QLineEdit::textChanged, this, [this, field] {
            if (!field->isModified()) emit changed();
        });
    }
    for (const QSpinBox* box : {m_ctx, m_windows, m_threads, m_pageTokens, m_chunk}) {
        connect(box, &QSpinBox::valueChanged, this, &SetupPanel::changed);
    }
    for (const QComboBox* box : {m_textKind, m_device, m_compute, m_reference}) {
        connect(box, &QComboBox::currentIndexChanged, this, &SetupPanel::changed);
    }
    // A file that is dropped on a field is the window's to sort out.
    for (QLineEdit* field : findChildren<QLineEdit*>()) field->setAcceptDrops(false);
}

QLayout* SetupPanel::modelColumn(const CompareRequest& request, QWidget* models) {
    QFormLayout& form = *newForm();
    m_model = addField<QLineEdit>(form, {}, "model", "A checkpoint's folder, a GGUF file, or a name on Hugging Face");
    m_model->setAccessibleName("Model");
    m_model->setText(toQString(request.model));
    m_model->setPlaceholderText(toQString(defaultModel));
    addBrowsing(*m_model, "Choose a model's folder", QFileDialog::Directory);
    addBrowsing(*m_model, "Choose a GGUF file", QFileDialog::ExistingFile, "GGUF models (*.gguf);;All files (*)");
    QBoxLayout* column = headedColumn("1  Model");
    column->addLayout(&form);
    column->addWidget(models, 1);
    return column;
}

QLayout* SetupPanel::optionsColumn(const CompareRequest& request, QWidget* devices) {
    QFormLayout& form = *newForm();
    addTextFields(form, request);
    m_ctx = counting(addField<QSpinBox>(form, "&Context", "ctx", "Tokens in a window; its second half is scored"),
                     request.ctx, anyCount / 2, QString("auto (%1)").arg(defaultCtx));
    m_ctx->setSingleStep(256);
    m_ctx->setSuffix(" tokens");
    m_windows = counting(addField<QSpinBox>(form, "&Windows", "windows",
                                            QString("Windows to score; auto is all of a file, or up to %1 tokens of "
                                                    "the built-in text")
                                                .arg(defaultTextTokens)),
                         request.windows, anyCount, "auto");
    form.addRow("Run &on", m_target);
    m_device =
        choosing(addField<QComboBox>(form, "&Device", "device", "Where to run; auto takes a GPU if there is one"),
                 {"auto", "cpu", "cuda"}, request.device.device);
    m_compute = choosing(addField<QComboBox>(form, "Comp&ute", "compute",
                                             "Type of the activations; auto is bf16 where the device has it"),
                         {"auto", "bf16", "f32"}, request.device.compute);
    m_reference = choosing(
        addField<QComboBox>(form, "Refere&nce", "reference", "The format that the others are measured against"),
        presetNames(), request.reference);

    QBoxLayout* column = headedColumn("2  Text and device");
    column->addLayout(&form);
    addRareOptions(*column, request);
    column->addWidget(devices);
    column->addStretch();
    return column;
}

void SetupPanel::addTextFields(QFormLayout& form, const CompareRequest& request) {
    m_textKind = new QComboBox;
    m_textKind->setObjectName("textKind");
    m_textKind->addItems({"Text, JSONL or a folder", "Token ids (JSON array)"});
    m_textKind->setCurrentIndex(request.tokensPath.empty() ? PlainText : TokenIds);
    m_text = addField<QLineEdit>(
        form, "&Text", "text",
        "A text, a folder of texts, or JSONL of texts or chat messages; empty for the built-in text");
    m_text->setText(toQString(request.tokensPath.empty() ? request.textPath : request.tokensPath));
    m_text->setPlaceholderText("built-in text");
    addBrowsing(*m_text, "Choose a folder of texts", QFileDialog::Directory);
    addBrowsing(*m_text, "Choose a file to score", QFileDialog::ExistingFile);
    m_textKind->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    form.addRow("Holds", m_textKind);
    m_textKind->setEnabled(!m_text->text().isEmpty());
    connect(m_text, &QLineEdit::textChanged, this,
            [this](const QString& path) { m_textKind->setEnabled(!path.isEmpty()); });
}

void SetupPanel::addRareOptions(QBoxLayout& column, const CompareRequest& request) {
    auto* options = new QWidget(this);
    QFormLayout& form = *newForm();
    options->setLayout(&form);
    m_threads = counting(addField<QSpinBox>(form, "Threads", "threads", "CPU threads"), request.device.threads,
                         mostThreads, "all cores");
    m_pageTokens = counting(addField<QSpinBox>(form, "Page size", "page-size", "Tokens in a page of the cache"),
                            request.device.pageTokens, largestPageTokens, {});
    m_chunk = counting(addField<QSpinBox>(form, "Chunk", "chunk", "Tokens a step in a window's second half"),
                       request.chunk, anyCount, "auto");

    auto* more = new QToolButton;
    more->setText("More options");
    more->setCheckable(true);
    more->setAutoRaise(true);
    more->setArrowType(Qt::RightArrow);
    more->setToolButtonStyle(Qt::ToolButtonTextBesideIcon);
    more->setIconSize(QSize(2, 2) * fontMetrics().height() / 3);
    column.addWidget(more);
    column.addWidget(options);
    connect(more, &QToolButton::toggled, options, [more, options](bool open) {
        more->setArrowType(open ? Qt::DownArrow : Qt::RightArrow);
        options->setHidden(!open);
    });
    options->hide();
    more->setChecked(request.chunk != 0 || request.device.threads != 0 ||
                     request.device.pageTokens != defaultPageTokens);
}

void SetupPanel::setModel(const QString& model) {
    m_model->setText(model);
}

void SetupPanel::setText(const QString& path, bool isTokenIds) {
    m_text->setText(path);
    m_textKind->setCurrentIndex(isTokenIds ? TokenIds : PlainText);
}

void SetupPanel::addPlan(const QString& path, bool tick) {
    m_formats->add(path, tick);
}

void SetupPanel::setComparison(const CompareRequest& request) {
    setModel(toQString(request.model));
    m_formats->setFormats(request.formats);
    choosing(m_reference, {}, request.reference);
    choosing(m_compute, {}, request.device.compute.empty() ? "auto" : request.device.compute);
    m_ctx->setValue(request.ctx);
    m_windows->setValue(request.windows);
    m_pageTokens->setValue(request.device.pageTokens);
}

void SetupPanel::setCriteria(const VerdictCriteria& criteria) {
    m_criteria->setCriteria(criteria);
}

VerdictCriteria SetupPanel::criteria() const {
    return m_criteria->criteria();
}

CompareRequest SetupPanel::request() const {
    CompareRequest request;
    // On another machine, "~" is the home folder there.
    const std::string model = m_target->target().isEmpty() ? pathIn(*m_model) : m_model->text().trimmed().toStdString();
    if (!model.empty()) request.model = model;
    (m_textKind->currentIndex() == TokenIds ? request.tokensPath : request.textPath) = pathIn(*m_text);
    request.reference = m_reference->currentText().toStdString();
    request.formats = m_formats->lanes(request.reference);
    request.ctx = m_ctx->value();
    request.windows = m_windows->value();
    request.chunk = m_chunk->value();
    request.device = {.device = m_device->currentText().toStdString(),
                      .compute = m_compute->currentIndex() == 0 ? "" : m_compute->currentText().toStdString(),
                      .threads = m_threads->value(),
                      .pageTokens = m_pageTokens->value()};
    return request;
}

}  // namespace kvscope
