#include <QAction>

#include "views/place_bar.h"

namespace kvscope {

QList<QAction*> placeActions(Selection& selection, QObject* parent) {
    QList<QAction*> actions;
    const auto add = [&](const QString& text, const QKeySequence& keys, const std::function<void()>& command) {
        auto* action = actions.emplace_back(new QAction(text, parent));
        action->setShortcut(keys);
        action->setEnabled(selection.run() != nullptr);
        QObject::connect(action, &QAction::triggered, &selection, command);
        QObject::connect(&selection, &Selection::runChanged, action, [action] { action->setEnabled(true); });
    };
    add("Previous format", Qt::CTRL | Qt::Key_Up, [&] { selection.step(-1, 0, 0, 0); });
    add("Next format", Qt::CTRL | Qt::Key_Down, [&] { selection.step(1, 0, 0, 0); });
    add("Previous layer", Qt::Key_BracketLeft, [&] { selection.step(0, -1, 0, 0); });
    add("Next layer", Qt::Key_BracketRight, [&] { selection.step(0, 1, 0, 0); });
    add("Previous head", Qt::Key_BraceLeft, [&] { selection.step(0, 0, -1, 0); });
    add("Next head", Qt::Key_BraceRight, [&] { selection.step(0, 0, 1, 0); });
    add("Previous position", Qt::Key_Comma, [&] { selection.step(0, 0, 0, -1); });
    add("Next position", Qt::Key_Period, [&] { selection.step(0, 0, 0, 1); });
    add("Switch between K and V", Qt::CTRL | Qt::Key_K, [&] {
        Place place = selection.place();
        place.side = place.side == Keys ? Values : Keys;
        selection.select(place);
    });
    add("Make this format the baseline", Qt::CTRL | Qt::Key_B,
        [&] { selection.setBaseline({{}, {}, selection.place().lane}); });
    add("Make the reference the baseline", Qt::CTRL | Qt::SHIFT | Qt::Key_B, [&] { selection.setBaseline({}); });
    return actions;
}

}  // namespace kvscope
