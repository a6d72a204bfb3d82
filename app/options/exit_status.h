#pragma once

#include "engine/records/records.h"

namespace kvscope {

enum ExitStatus : uint8_t { ExitDone, ExitFailed, ExitBadInput, ExitOverKlLimit };

constexpr ExitStatus exitStatusOf(Outcome outcome) {
    if (outcome == Outcome::Finished) return ExitDone;
    return outcome == Outcome::Refused ? ExitBadInput : ExitFailed;
}

}  // namespace kvscope
