#pragma once

#include <QTimer>
#include <QWidget>

#include "views/scene.h"

class QComboBox;
class QGridLayout;
class QHBoxLayout;
class QLabel;
class QScrollArea;

namespace kvscope {

class FigureWidget;

// A row of choices, a grid of figures and a footnote. It redraws only while it is visible, once for any number of
// changes.
class View : public QWidget {
public:
    // `purpose` is shown until there is a run.
    View(const QString& name, const QString& purpose, Selection& selection);

    const QString& purpose() const { return m_purpose; }

    // Brings the view up to date now.
    void redraw();
    // How much higher the view would have to be to show all without scrolling.
    int missingHeight() const;

protected:
    using MakeFigure = std::function<Figure(const Scene&)>;

    // Goes after the figures that the row has already. `stretch` is its column's share of the width.
    void addFigure(const QString& name, int row, int stretch, MakeFigure make);
    // A last column, as high as all rows.
    void addTallFigure(const QString& name, int stretch, MakeFigure make);
    QComboBox* addChoice(const QString& name, const QString& label, const QStringList& options);

    virtual QString footnote(const Scene& scene) const = 0;

    void showEvent(QShowEvent* event) override;
    void changeEvent(QEvent* event) override;

private:
    void invalidate();

    Selection& m_selection;
    QString m_purpose;
    QLabel* m_emptyState;
    QWidget* m_content;
    QHBoxLayout* m_choices;
    QScrollArea* m_scroll;
    QGridLayout* m_grid;
    QLabel* m_footnote;
    std::vector<std::pair<FigureWidget*, MakeFigure>> m_figures;
    QTimer m_redrawTimer;
    bool m_stale = true;
};

}  // namespace kvscope
