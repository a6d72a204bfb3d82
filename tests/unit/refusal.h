#pragma once

#include <QString>

#include "engine/support/input_error.h"

namespace kvscope {

// The message of the InputError that the action throws; empty if it throws none.
QString refusalOf(const auto& action) {
    try {
        action();
    } catch (const InputError& error) {
        return error.what();
    }
    return {};
}

}  // namespace kvscope
