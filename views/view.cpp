#include "views/view.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QEvent>
#include <QLabel>
#include <QScrollArea>

#include "views/figure_widget.h"
#include "views/plain_label.h"

namespace kvscope {

View::View(const QString& name, const QString& purpose, Selection& selection)
    : m_selection(selection),
      m_purpose(purpose),
      m_emptyState(mutedLabel("emptyState")),
      m_content(new QWidget),
      m_choices(new QHBoxLayout),
      m_scroll(new QScrollArea),
      m_grid(new QGridLayout),
      m_footnote(mutedLabel("footnote")) {
    setObjectName(name);
    setBackgroundRole(QPalette::Base);
    setAutoFillBackground(true);
    m_emptyState->setText(purpose + "\n\nPress Run to compare the formats, or open a saved run.");
    m_emptyState->setAlignment(Qt::AlignCenter);
    m_footnote->setContentsMargins(8, 2, 8, 4);
    m_choices->setSpacing(6);
    m_choices->addStretch();

    auto* content = new QVBoxLayout(m_content);
    content->setContentsMargins({});
    content->setSpacing(0);
    content->addLayout(m_choices);
    // Many formats need more height than the view has.
    m_scroll->setFrameShape(QFrame::NoFrame);
    m_scroll->setBackgroundRole(QPalette::Base);
    m_scroll->setWidgetResizable(true);
    m_scroll->setWidget(new QWidget);
    m_scroll->widget()->setLayout(m_grid);
    m_grid->setContentsMargins({});
    m_grid->setVerticalSpacing(0);
    m_grid->setHorizontalSpacing(fontMetrics().height() / 2);
    content->addWidget(m_scroll, 1);
    content->addWidget(m_footnote);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(m_emptyState);
    layout->addWidget(m_content);
    m_content->hide();

    m_redrawTimer.setSingleShot(true);
    m_redrawTimer.callOnTimeout(this, &View::redraw);
    connect(&selection, &Selection::runChanged, this, &View::invalidate);
    connect(&selection, &Selection::placeChanged, this, &View::invalidate);
}

void View::addFigure(const QString& name, int row, int stretch, MakeFigure make) {
    int column = 0;
    while (m_grid->itemAtPosition(row, column) != nullptr) ++column;
    m_figures.emplace_back(new FigureWidget(name), std::move(make));
    m_grid->addWidget(m_figures.back().first, row, column);
    m_grid->setColumnStretch(column, stretch);
    m_grid->setRowStretch(row, 1);
}

void View::addTallFigure(const QString& name, int stretch, MakeFigure make) {
    const int column = m_grid->columnCount();
    m_figures.emplace_back(new FigureWidget(name), std::move(make));
    m_grid->addWidget(m_figures.back().first, 0, column, -1, 1);
    m_grid->setColumnStretch(column, stretch);
}

QComboBox* View::addChoice(const QString& name, const QString& label, const QStringList& options) {
    auto* choice = new QComboBox;
    choice->setObjectName(name);
    choice->addItems(options);
    choice->setMaxVisibleItems(static_cast<int>(options.size()));
    auto* caption = new QLabel(label);
    caption->setBuddy(choice);
    m_choices->setContentsMargins(8, 6, 8, 0);
    m_choices->insertWidget(m_choices->count() - 1, caption);
    m_choices->insertWidget(m_choices->count() - 1, choice);
    connect(choice, &QComboBox::currentIndexChanged, this, &View::invalidate);
    return choice;
}

void View::invalidate() {
    m_stale = true;
    if (isVisible()) m_redrawTimer.start();
}

void View::redraw() {
    if (!m_selection.run() || !std::exchange(m_stale, false)) return;
    const Scene scene{m_selection.run(), m_selection.place(), &m_selection};
    m_emptyState->hide();
    m_content->show();
    m_footnote->setText(footnote(scene));
    for (const auto& [widget, make] : m_figures) widget->setFigure(make(scene));
}

int View::missingHeight() const {
    return std::max(0, m_grid->minimumSize().height() + fontMetrics().height() - m_scroll->viewport()->height());
}

void View::showEvent(QShowEvent* /*event*/) {
    redraw();
}

void View::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) invalidate();
}

}  // namespace kvscope
