#pragma once

#include <QAbstractScrollArea>

#include "views/scene.h"

namespace kvscope {

// The run's text, each token on a ground that shows the KL of the prediction of it. Only the lines in sight are drawn.
class TokenText : public QAbstractScrollArea {
public:
    explicit TokenText(Selection& selection);

    void setScene(const Scene& scene);

    // In the viewport; empty if the token is out of sight.
    QRect rectOf(int window, int token) const;
    // NaN for a token that was not scored; infinite where the logits were not finite.
    double klOf(int window, int token) const;
    QColor groundOf(double kl) const;
    // The selected format's KL of each scored token, as tab-separated text.
    QString dataText() const;

protected:
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    bool viewportEvent(QEvent* event) override;

private:
    struct Placed {
        const WindowText* text;
        int token;
        QRectF rect;
    };

    int lineHeight() const;
    int linesInSight() const;

    void breakLines();
    void scrollToSelection();
    std::vector<Placed> placeLine(int line) const;
    std::optional<Placed> tokenAt(QPoint pixel) const;
    void selectToken(const Placed& placed);
    void paintLine(QPainter& painter, int line) const;
    void paintScale(QPainter& painter) const;

    Selection& m_selection;
    double m_cellWidth = 0;
    Scene m_scene;
    std::vector<TextLine> m_lines;
};

}  // namespace kvscope
