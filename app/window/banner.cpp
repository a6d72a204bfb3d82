#include "app/window/banner.h"

#include <QBoxLayout>
#include <QPainter>
#include <QToolButton>

#include "app/window/theme.h"
#include "views/plain_label.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr int longestMessage = 1200;
constexpr QRgb warningColour = 0xe69f00;

}  // namespace

Banner::Banner() : m_message(plainLabel("message")), m_offer(new QToolButton) {
    m_offer->setObjectName("bannerOffer");
    m_message->setTextInteractionFlags(Qt::TextSelectableByMouse);
    auto* dismiss = new QToolButton;
    dismiss->setIcon(iconNamed("close"));
    dismiss->setToolTip("Dismiss");
    dismiss->setAccessibleName("Dismiss");
    dismiss->setAutoRaise(true);
    connect(dismiss, &QToolButton::clicked, this, &QWidget::hide);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(12, 4, 4, 4);
    layout->addWidget(m_message, 1);
    layout->addWidget(m_offer, 0, Qt::AlignTop);
    layout->addWidget(dismiss, 0, Qt::AlignTop);
    hide();
}

void Banner::showError(const QString& message) {
    showMessage(message, alarmColour());
}

void Banner::showWarning(const QString& message) {
    showMessage(message, warningColour);
}

void Banner::offer(QAction* action) {
    if (QAction* earlier = m_offer->defaultAction()) m_offer->removeAction(earlier);
    m_offer->setDefaultAction(action);
    m_offer->setToolButtonStyle(Qt::ToolButtonTextOnly);
    m_offer->show();
}

void Banner::showMessage(const QString& message, const QColor& colour) {
    m_message->setText(message.size() > longestMessage ? message.left(longestMessage) + "…" : message);
    m_colour = colour;
    m_offer->hide();
    show();
    update();
}

void Banner::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    QColor tint = m_colour;
    tint.setAlpha(40);
    painter.fillRect(rect(), tint);
    painter.fillRect(0, 0, 4, height(), m_colour);
}

}  // namespace kvscope
