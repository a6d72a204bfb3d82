#pragma once

#include <QString>

namespace kvscope {

class ErrandRunner;
class MainWindow;
class Session;

// Gives the window its menus and its tool bar, and keeps their commands in step with the session.
void addMenus(MainWindow& window, Session& session, ErrandRunner& errands, const QString& theme);

}  // namespace kvscope
