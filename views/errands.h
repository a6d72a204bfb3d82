#pragma once

#include <QObject>
#include <QString>
#include <array>

#include "views/place.h"

namespace kvscope {

// Work that a view asks of the worker. Its results come as records, in a later snapshot of the run.
enum class Errand : uint8_t { Tensor, Generation, Sweep };

struct ErrandStatus {
    enum class State : uint8_t { Unavailable, Ready, Working, Failed };

    State state = State::Unavailable;
    QString text;          // why it is unavailable, what is being done, or why it failed
    double fraction = -1;  // of the work done; negative if unknown

    bool mayStart() const { return state == State::Ready || state == State::Failed; }
    bool operator==(const ErrandStatus&) const = default;
};

// Where views meet whoever runs the worker: they emit the wishes, and it sets the statuses.
class Errands : public QObject {
    Q_OBJECT

public:
    const ErrandStatus& status(Errand errand) const { return m_statuses[std::to_underlying(errand)]; }

    void setStatus(Errand errand, const ErrandStatus& status) {
        if (std::exchange(m_statuses[std::to_underlying(errand)], status) != status) emit statusChanged(errand);
    }

signals:
    void tensorWanted(const kvscope::Place& place);
    void generationWanted(const QString& prompt, int mostTokens);
    void sweepWanted();
    void stopWanted(kvscope::Errand errand);
    void statusChanged(kvscope::Errand errand);

private:
    std::array<ErrandStatus, 3> m_statuses;
};

}  // namespace kvscope
