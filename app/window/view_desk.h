#pragma once

#include <QMainWindow>

class QDockWidget;
class QTabWidget;

namespace kvscope {

// Holds the pages, each under its object name: as tabs, or in docks beside them. The first page is always a tab,
// and has all the room to itself.
class ViewDesk : public QMainWindow {
    Q_OBJECT

public:
    // Takes the bar, and shows it beside the tabs if there is room, or else above them.
    explicit ViewDesk(QWidget* bar);

    void addPage(QWidget* page, const QString& purpose);
    QStringList names() const;

    QString frontTab() const;
    void bringToFront(const QString& name);

    // As bringToFront, but goBack() returns from it.
    void followLink(const QString& name);
    bool canGoBack() const { return !m_trail.isEmpty(); }
    void goBack();

    // Moves the front tab into a dock. Closing the dock makes it a tab again.
    void dockFrontTab();
    void resetLayout();
    void saveLayout() const;
    void restoreLayout();

signals:
    void frontTabChanged();

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    struct Page {
        QWidget* widget;
        QString purpose;
        QDockWidget* dock = nullptr;
    };

    Page* pageNamed(const QString& name);
    void placeBar();
    void showDocks();
    void moveToDock(Page& page);
    void moveToTabs(Page& page);

    QTabWidget* m_tabs;
    QWidget* m_bar;
    std::vector<Page> m_pages;
    QStringList m_trail;
};

}  // namespace kvscope
