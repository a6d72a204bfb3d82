#include "kernels/cpu/decode_attention.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "kernels/cpu/decode_kernel.h"
#include "kernels/cpu/row_kernels.h"

namespace kvscope::cpu {
namespace {

constexpr int shortestSplit = 2 * blockTokens;
// With this many tasks a thread, an uneven last round costs little.
constexpr int ampleTasksPerThread = 8;

int splitsFor(int units, int longest, int threads) {
    if (units >= ampleTasksPerThread * threads) return 1;
    const int even = threads / std::gcd(units, threads);
    return std::clamp(longest / shortestSplit, 1, std::min(even, divideUp(ampleTasksPerThread * threads, units)));
}

// Splits meet at whole blocks, counted from the tile that the row sees first.
Span splitOf(Span visible, int split, int splits) {
    const int start = visible.firstTilePosition();
    const int length = roundUp(divideUp(visible.end - start, splits), blockTokens);
    return visible.within({start + split * length, start + (split + 1) * length});
}

// `parts` has one head's softmax over each split, `stride` apart. The first becomes the whole.
void merge(PartialSoftmax* parts, int splits, ptrdiff_t stride, float valueScale, Rows out) {
    PartialSoftmax& whole = parts[0];
    for (int split = 1; split < splits; ++split) {
        const PartialSoftmax& part = parts[split * stride];
        const float peak = std::max(whole.peak, part.peak);
        const float kept = std::exp2(whole.peak - peak);
        const float added = std::exp2(part.peak - peak);
        whole.peak = peak;
        whole.total = whole.total * kept + part.total * added;
        for (int channel = 0; channel < out.width; ++channel) {
            whole.sums[channel] = whole.sums[channel] * kept + part.sums[channel] * added;
        }
    }
    const float factor = whole.total == 0 ? 0 : valueScale / whole.total;
    for (int channel = 0; channel < out.width; ++channel) whole.sums[channel] *= factor;
    convertRows({reinterpret_cast<std::byte*>(whole.sums), Scalar::F32, 1, out.width, out.width}, out);
}

}  // namespace

void attendRowByRow(Workers& workers, const AttentionCall& call) {
    const PageLayout& layout = call.cache.layout;
    const int group = call.queryHeads / layout.heads;
    const int unitsPerHead = divideUp(group, mostDecodeHeads);
    const int units = call.queries.count * layout.heads * unitsPerHead;
    const int splits = splitsFor(units, call.mostVisible, workers.count());
    const int unitHeads = std::min(group, mostDecodeHeads);

    const auto unitAt = [&](int unit) {
        const int row = unit / unitsPerHead / layout.heads;
        const int head = unit / unitsPerHead % layout.heads;
        const int first = unit % unitsPerHead * mostDecodeHeads;
        return DecodeTask{row, head, head * group + first, std::min(unitHeads, group - first), visibleTo(call, row)};
    };
    const auto finish = [&](const DecodeTask& task, PartialSoftmax* parts) {
        for (int index = 0; index < task.queryHeads; ++index) {
            const int head = task.firstQueryHead + index;
            merge(parts + index, splits, unitHeads, call.cache.headScale(Values, task.kvHead),
                  call.output.slice(task.row, 1).columns(head * layout.headDim, layout.headDim));
            setLogWeight(call, task.row, head, parts[index].peak, parts[index].total);
        }
    };

    // Whichever task ends a unit's last split merges them all, always in the same order.
    const size_t partsPerUnit = static_cast<size_t>(splits) * unitHeads;
    const auto shared = std::make_unique_for_overwrite<PartialSoftmax[]>(splits > 1 ? units * partsPerUnit : 0);
    std::vector<std::atomic<int>> splitsDone(units);
    workers.run(units * splits, static_cast<size_t>(units) * call.mostVisible * layout.headDim,
                [&](int index, Worker& worker) {
                    const int unit = index % units;
                    const int split = index / units;
                    DecodeTask task = unitAt(unit);
                    task.tokens = splitOf(task.tokens, split, splits);
                    PartialSoftmax* parts =
                        splits > 1 ? &shared[unit * partsPerUnit] : worker.scratch.take<PartialSoftmax>(unitHeads);
                    attendSpan(call, task, parts + ptrdiff_t{split} * unitHeads, worker.scratch);
                    if (++splitsDone[unit] == splits) finish(task, parts);
                });
}

}  // namespace kvscope::cpu
