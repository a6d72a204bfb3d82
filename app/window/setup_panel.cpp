#include "app/window/setup_panel.h"

#include <QAction>
#include <QComboBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QLineEdit>
#include <QSpinBox>
#include <QToolButton>
#include <limits>

#include "app/window/file_dialogs.h"
#include "app/window/format_picker.h"
#include "app/window/format_texts.h"
#include "app/window/theme.h"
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
    form.addRow(label, field);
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
    if (!chosen.empty() && !options.contains(toQString(chosen))) box->addItem(toQString(chosen));
    box->setCurrentText(toQString(chosen));
    return box;
}

void addBrowsing(QLineEdit* field, const QString& title, QFileDialog::FileMode mode) {
    QAction* browse = field->addAction(iconNamed("open"), QLineEdit::TrailingPosition);
    browse->setText(title + "…");
    QObject::connect(browse, &QAction::triggered, field, [=] {
        auto* dialog = new QFileDialog(field, title);
        dialog->setAttribute(Qt::WA_DeleteOnClose);
        dialog->setFileMode(mode);
        QObject::connect(dialog, &QFileDialog::fileSelected, field, &QLineEdit::setText);
        dialog->open();
    });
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

SetupPanel::SetupPanel(const CompareRequest& request) {
    setObjectName("setup");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(8, 4, 2, 4);
    QFormLayout& sources = *newForm();
    QFormLayout& form = *newForm();
    layout->addLayout(&sources);
    layout->addLayout(&form);
    addSources(sources, request);

    m_ctx = counting(addField<QSpinBox>(form, "&Context", "ctx", "Tokens in a window; its second half is scored"),
                     request.ctx, anyCount / 2, QString("auto (%1)").arg(defaultCtx));
    m_ctx->setSingleStep(256);
    m_ctx->setSuffix(" tokens");
    m_windows = counting(addField<QSpinBox>(form, "&Windows", "windows",
                                            QString("Windows to score; auto is all of a file, or up to %1 tokens of "
                                                    "the built-in text")
                                                .arg(defaultTextTokens)),
                         request.windows, anyCount, "auto");
    m_device =
        choosing(addField<QComboBox>(form, "&Device", "device", "Where to run; auto takes a GPU if there is one"),
                 {"auto", "cpu", "cuda"}, request.device.device);
    m_compute = choosing(addField<QComboBox>(form, "Com&pute", "compute",
                                             "Type of the activations; auto is bf16 where the device has it"),
                         {"auto", "bf16", "f32"}, request.device.compute);
    m_reference = choosing(
        addField<QComboBox>(form, "Refere&nce", "reference", "The format that the others are measured against"),
        presetNames(), request.reference);

    m_formats = new FormatPicker(request.formats);
    layout->addWidget(m_formats, 1);

    auto* more = new QToolButton;
    more->setText("More options");
    more->setCheckable(true);
    more->setAutoRaise(true);
    more->setArrowType(Qt::RightArrow);
    more->setToolButtonStyle(Qt::ToolButtonTextBesideIcon);
    more->setIconSize(QSize(2, 2) * fontMetrics().height() / 3);
    layout->addWidget(more);
    QWidget* rare = rareOptions(request);
    layout->addWidget(rare);
    rare->hide();
    connect(more, &QToolButton::toggled, rare, [more, rare](bool open) {
        more->setArrowType(open ? Qt::DownArrow : Qt::RightArrow);
        rare->setVisible(open);
    });
    more->setChecked(request.chunk != 0 || request.device.threads != 0 ||
                     request.device.pageTokens != defaultPageTokens);
}

void SetupPanel::addSources(QFormLayout& form, const CompareRequest& request) {
    form.setRowWrapPolicy(QFormLayout::WrapAllRows);
    m_model = addField<QLineEdit>(form, "&Model", "model", "A checkpoint's folder, or its name on Hugging Face");
    m_model->setText(toQString(request.model));
    m_model->setPlaceholderText(toQString(defaultModel));
    addBrowsing(m_model, "Choose a model's folder", QFileDialog::Directory);

    m_textKind = new QComboBox;
    m_textKind->setObjectName("textKind");
    m_textKind->addItems({"Text (UTF-8)", "Token ids (JSON array)"});
    m_textKind->setCurrentIndex(request.tokensPath.empty() ? PlainText : TokenIds);
    m_text = addField<QLineEdit>(form, "&Text", "text", "The file to score; empty for the built-in text");
    m_text->setText(toQString(request.tokensPath.empty() ? request.textPath : request.tokensPath));
    m_text->setPlaceholderText("built-in text");
    addBrowsing(m_text, "Choose a file to score", QFileDialog::ExistingFile);
    form.addRow(m_textKind);
    m_textKind->setEnabled(!m_text->text().isEmpty());
    connect(m_text, &QLineEdit::textChanged, this,
            [this](const QString& path) { m_textKind->setEnabled(!path.isEmpty()); });
}

QWidget* SetupPanel::rareOptions(const CompareRequest& request) {
    auto* options = new QWidget;
    QFormLayout& form = *newForm();
    options->setLayout(&form);
    m_threads = counting(addField<QSpinBox>(form, "Threads", "threads", "CPU threads"), request.device.threads,
                         mostThreads, "all cores");
    m_pageTokens = counting(addField<QSpinBox>(form, "Page size", "page-size", "Tokens in a page of the cache"),
                            request.device.pageTokens, largestPageTokens, {});
    m_chunk = counting(addField<QSpinBox>(form, "Chunk", "chunk", "Tokens a step in a window's second half"),
                       request.chunk, anyCount, "auto");
    return options;
}

CompareRequest SetupPanel::request() const {
    CompareRequest request;
    if (!pathIn(*m_model).empty()) request.model = pathIn(*m_model);
    (m_textKind->currentIndex() == TokenIds ? request.tokensPath : request.textPath) = pathIn(*m_text);
    request.formats = m_formats->formats();
    request.reference = m_reference->currentText().toStdString();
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
