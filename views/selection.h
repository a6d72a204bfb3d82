#pragma once

#include <QObject>

#include "views/errands.h"
#include "views/run_snapshot.h"

namespace kvscope {

// What differences are taken from: a lane of the run on show, or another run.
struct Baseline {
    static constexpr int sameFormat = -1;

    Run run;       // null for the run on show
    QString name;  // of that other run
    int lane = 0;  // in the baseline's run; sameFormat sets each format against its namesake in another run

    bool isReference() const { return !run && lane == 0; }
    bool operator==(const Baseline&) const = default;
};

// The run on show, the one place in it that all views point at, and the baseline. Both always lie within their runs.
class Selection : public QObject {
    Q_OBJECT

public:
    using QObject::QObject;

    // Null before the first run.
    const Run& run() const { return m_run; }
    const Place& place() const { return m_place; }
    const Baseline& baseline() const { return m_baseline; }
    Errands& errands() { return m_errands; }

    void setRun(Run run);
    void select(const Place& place);
    void selectLane(int lane);
    // Moves the place by the given steps, and stops at the run's edges. Positions run on into the next window.
    void step(int lanes, int layers, int heads, int positions);

    void setBaseline(Baseline baseline);
    // Sets each format against its namesake in another run.
    void setBaselineRun(Run run, const QString& name);

    // Selects the place and asks for the view of that name.
    void reveal(const QString& view, const Place& place);

signals:
    void runChanged();
    void placeChanged();
    void baselineChanged();
    void viewWanted(const QString& name);
    // The user wants to choose a saved run as the baseline.
    void baselineRunWanted();

private:
    Place withinRun(Place place) const;

    Run m_run;
    Place m_place{.lane = 1};
    Baseline m_baseline;
    Errands m_errands;
};

}  // namespace kvscope
