#include <QClipboard>
#include <QFileDialog>
#include <QGuiApplication>
#include <QMenu>
#include <QMessageBox>
#include <QToolButton>

#include "views/figure_widget.h"

namespace kvscope {

void FigureWidget::addMenu() {
    const auto add = [this](const QString& name, const QString& text, const std::function<void()>& command) {
        QAction* action = addAction(text, this, command);
        action->setObjectName(name);
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        return action;
    };
    add("copyData", "&Copy data", [this] {
        QGuiApplication::clipboard()->setText(dataText());
    })->setShortcut(QKeySequence::Copy);
    add("copyImage", "Copy &image", [this] { QGuiApplication::clipboard()->setImage(imageOf(m_figure, sheet())); });
    for (const QString kind : {"PNG", "SVG", "PDF"}) {
        add("save" + kind, "Save as " + kind + "…", [this, kind] { askToSave(kind.toLower()); });
    }
    setContextMenuPolicy(Qt::CustomContextMenu);
    connect(this, &QWidget::customContextMenuRequested, this, [this](QPoint pixel) { showMenu(mapToGlobal(pixel)); });

    m_menuButton->setText("⋯");
    m_menuButton->setToolTip("Save this plot or copy its data");
    m_menuButton->setAccessibleName(m_menuButton->toolTip());
    m_menuButton->setAutoRaise(true);
    m_menuButton->setFocusPolicy(Qt::NoFocus);
    m_menuButton->hide();
    connect(m_menuButton, &QToolButton::clicked, this,
            [this] { showMenu(mapToGlobal(m_menuButton->geometry().bottomLeft())); });
}

void FigureWidget::showMenu(QPoint onScreen) {
    auto* menu = new QMenu(this);
    menu->setAttribute(Qt::WA_DeleteOnClose);
    menu->addActions(actions());
    menu->popup(onScreen);
}

void FigureWidget::askToSave(const QString& suffix) {
    auto* dialog = new QFileDialog(this, "Save the plot", {}, suffix.toUpper() + " (*." + suffix + ")");
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setAcceptMode(QFileDialog::AcceptSave);
    dialog->setDefaultSuffix(suffix);
    dialog->selectFile(objectName() + '.' + suffix);
    connect(dialog, &QFileDialog::fileSelected, this, [this](const QString& path) {
        const auto saved = save(path);
        if (saved) return;
        auto* box = new QMessageBox(QMessageBox::Warning, "The plot was not saved", {}, QMessageBox::Ok, this);
        box->setAttribute(Qt::WA_DeleteOnClose);
        box->setTextFormat(Qt::PlainText);
        box->setText(saved.error());
        box->open();
    });
    dialog->open();
}

Sheet FigureWidget::sheet() const {
    return {size(), font(), palette(), m_source};
}

QString FigureWidget::dataText() const {
    if (!m_scene.run) return dataOf(m_figure);
    Scene unfolded = m_scene;
    unfolded.pixelsAcross = Scene{}.pixelsAcross;
    return dataOf(m_make(unfolded));
}

std::expected<void, QString> FigureWidget::save(const QString& path) const {
    return saveFigure(m_figure, sheet(), path);
}

}  // namespace kvscope
