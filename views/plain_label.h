#pragma once

#include <QLabel>

namespace kvscope {

// A wrapping label that never takes its text for HTML, as one that shows users' strings must not.
inline QLabel* plainLabel(const QString& name, QPalette::ColorRole ink = QPalette::WindowText) {
    auto* label = new QLabel;
    label->setObjectName(name);
    label->setTextFormat(Qt::PlainText);
    label->setWordWrap(true);
    label->setForegroundRole(ink);
    // A long path has no place to wrap, and must not widen the window.
    QSizePolicy policy = label->sizePolicy();
    policy.setHorizontalPolicy(QSizePolicy::Ignored);
    label->setSizePolicy(policy);
    return label;
}

}  // namespace kvscope
