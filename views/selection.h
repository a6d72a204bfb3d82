#pragma once

#include <QObject>

#include "views/run_snapshot.h"

namespace kvscope {

struct Place {
    int lane = 0;
    int layer = 0;
    int head = 0;
    Side side = Keys;

    bool operator==(const Place&) const = default;
};

// The run on show and the one place in it that the table and all views point at. The place always lies within the run.
class Selection : public QObject {
    Q_OBJECT

public:
    using QObject::QObject;

    // Null before the first run.
    const Run& run() const { return m_run; }
    const Place& place() const { return m_place; }

    void setRun(Run run);
    void select(const Place& place);
    void selectLane(int lane);

signals:
    void runChanged();
    void placeChanged();

private:
    Place withinRun(Place place) const;

    Run m_run;
    Place m_place{.lane = 1};
};

}  // namespace kvscope
