#pragma once

#include <QFileDialog>

#include "app/window/session.h"

class QLineEdit;

// Each opens a dialog and returns. `then` is not called if the user cancels or the file cannot be written.
namespace kvscope {

void askToSave(QWidget& parent, Session& session, const Session::Continuation& then = {});
void askToExport(QWidget& parent, Session& session);
void askWhichRun(QWidget& parent, const QString& title, const std::function<void(const QString& path)>& then);
void askWhichPlan(QWidget& parent, const std::function<void(const QString& path)>& then);
void askWhereToSavePlan(QWidget& parent, const std::function<void(const QString& path)>& then);
void askWhereToCalibrate(QWidget& parent, const std::function<void(const QString& folder)>& then);

// Of the kind that a suffix such as ".pdf" stands for.
Session::Exporter reportMaker(const QString& suffix, bool withText);

// Between several paths in one field.
constexpr auto pathSeparator = " | ";
// Gives the field a button that fills it from a dialog.
void addBrowsing(QLineEdit& field, const QString& title, QFileDialog::FileMode mode, const QString& filter = {});

// As a shell would take it.
QString typedPath(const QString& text);

// Calls `then` at once unless the session holds an unsaved run, which the user may first save or discard.
void whenRunMayGo(QWidget& parent, Session& session, const Session::Continuation& then);

}  // namespace kvscope
