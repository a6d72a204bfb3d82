#pragma once

#include <QIcon>

class QMenu;

namespace kvscope {

// One of resources/icons, or a null icon. Their colours read on both a light and a dark ground.
QIcon iconNamed(const QString& name);

// Adds the choice of System, Light or Dark, and applies `wanted` or, if that is empty, the one chosen last.
void addThemeActions(QMenu& menu, const QString& wanted);

}  // namespace kvscope
