#include "views/rich_text.h"

#include <QScrollBar>

#include "views/style.h"

namespace kvscope {

RichText::RichText(const QString& name, Selection* selection) {
    setObjectName(name);
    setFrameShape(QFrame::NoFrame);
    setOpenLinks(false);
    document()->setDocumentMargin(8);
    setMinimumSize(QSize(18, 6) * fontMetrics().height());
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Ignored);
    if (selection == nullptr) return;
    connect(this, &QTextBrowser::anchorClicked, selection, [selection](const QUrl& link) {
        const QStringList parts = link.path().split('/');
        const auto number = [&](int index) { return parts.value(index).toInt(); };
        selection->reveal(parts.front(), {number(1), number(2), number(3), number(4) == Keys ? Keys : Values, number(5),
                                          number(6), number(7)});
    });
}

void RichText::showHtml(const QString& html) {
    if (std::exchange(m_html, html) == html) return;
    const int scrolled = verticalScrollBar()->value();
    setHtml(html);
    verticalScrollBar()->setValue(scrolled);
}

QString escaped(std::string_view text) {
    return toQString(text).toHtmlEscaped();
}

QString inColour(const QString& html, const QColor& colour) {
    return "<span style='color:" + colour.name() + "'>" + html + "</span>";
}

QString laneHtml(const Scene& scene, int lane) {
    return inColour("■", scene.laneColour(lane)) + "&nbsp;<b>" + scene.laneName(lane).toHtmlEscaped() + "</b>";
}

QString linkHtml(const QString& html, const QString& view, const Place& place, const QPalette& palette) {
    QString target = view;
    for (const int number :
         {place.lane, place.layer, place.head, int{place.side}, place.window, place.position, place.channel}) {
        target += '/' + QString::number(number);
    }
    return "<a href='" + target + "'>" + inColour(html, linkColour(palette)) + "</a>";
}

}  // namespace kvscope
