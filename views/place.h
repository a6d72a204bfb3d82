#pragma once

#include "kernels/page_layout.h"

namespace kvscope {

// What all views point at.
struct Place {
    int lane = 0;
    int layer = 0;
    int head = 0;
    Side side = Keys;
    int window = 0;
    int position = 0;  // of a token in its window
    int channel = 0;

    bool operator==(const Place&) const = default;
};

}  // namespace kvscope
