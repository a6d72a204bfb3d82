#include "kernels/cpu/regroup_kernel.h"

#include <algorithm>

// Each regrouping is a transposition, cut into pieces that fit the first cache level.
namespace kvscope::cpu {
namespace {

constexpr size_t groupsPerPiece = 64;

struct Mover {
    float* original;
    float* stored;
    bool restores;

    // Between `count` values of each, a step apart.
    void move(size_t originalAt, size_t originalStep, size_t storedAt, size_t storedStep, size_t count) const {
        const float* from = restores ? stored + storedAt : original + originalAt;
        float* to = restores ? original + originalAt : stored + storedAt;
        const size_t fromStep = restores ? storedStep : originalStep;
        const size_t toStep = restores ? originalStep : storedStep;
#pragma GCC unroll 8
        for (size_t index = 0; index < count; ++index) to[index * toStep] = from[index * fromStep];
    }
};

// The groups of a head's stored rows are its channels, in order.
void moveTokenGroups(const Regrouping& shape, const Mover& mover, int block, int head) {
    const size_t width = static_cast<size_t>(shape.heads) * shape.headDim;
    const size_t corner = width * block * shape.groupSize + static_cast<size_t>(head) * shape.headDim;
    size_t channel = 0;
    for (int token = 0; token < shape.groupSize; ++token) {
        for (int column = 0; column < shape.headDim; column += shape.groupSize) {
            mover.move(corner + channel++, width, corner + token * width + column, 1, shape.groupSize);
        }
    }
}

// The same members of consecutive groups lie side by side in the original, until a head's row ends.
void moveStridedGroups(const Regrouping& shape, const Mover& mover, size_t firstGroup, size_t endGroup) {
    const size_t width = static_cast<size_t>(shape.heads) * shape.headDim;
    for (int member = 0; member < shape.groupSize; ++member) {
        for (size_t group = firstGroup; group < endGroup;) {
            const size_t storedAt = group * shape.groupSize + member;
            const size_t origin =
                shape.originOf(static_cast<int>(storedAt / width), static_cast<int>(storedAt % width));
            const size_t count = std::min(endGroup - group, shape.headDim - origin % shape.headDim);
            mover.move(origin, 1, storedAt, shape.groupSize, count);
            group += count;
        }
    }
}

}  // namespace

void regroup(Workers& workers, const Regrouping& regrouping, Rows original, Rows stored, bool restores) {
    const Mover mover{reinterpret_cast<float*>(original.data), reinterpret_cast<float*>(stored.data), restores};
    const size_t values = static_cast<size_t>(regrouping.tokens) * regrouping.heads * regrouping.headDim;
    const size_t groupSize = regrouping.groupSize;
    if (regrouping.grouping == Grouping::Channels) return mover.move(0, 1, 0, 1, values);
    if (regrouping.grouping == Grouping::Tokens) {
        const int pieces = regrouping.tokens / regrouping.groupSize * regrouping.heads;
        return workers.runRows(pieces, groupSize * regrouping.headDim, [&](int first, int end, Scratch&) {
            for (int piece = first; piece < end; ++piece) {
                moveTokenGroups(regrouping, mover, piece / regrouping.heads, piece % regrouping.heads);
            }
        });
    }
    const size_t groups = values / groupSize;
    const auto pieces = static_cast<int>(divideUp(groups, groupsPerPiece));
    workers.runRows(pieces, groupSize * groupsPerPiece, [&](int first, int end, Scratch&) {
        for (size_t group = first * groupsPerPiece; group < end * groupsPerPiece; group += groupsPerPiece) {
            moveStridedGroups(regrouping, mover, group, std::min(groups, group + groupsPerPiece));
        }
    });
}

}  // namespace kvscope::cpu
