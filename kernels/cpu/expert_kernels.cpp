#include <algorithm>

#include "kernels/cpu/cpu_layer_kernels.h"
#include "kernels/cpu/row_kernels.h"
#include "kernels/expert_choice.h"

namespace kvscope::cpu {

void CpuLayerKernels::chooseExperts(const ChoiceCall& call) {
    const size_t comparisons = static_cast<size_t>(call.routing.experts) * call.routing.chosen;
    m_workers.runRows(call.logits.count, comparisons, [&](int first, int end, Scratch&) {
        for (int row = first; row < end; ++row) chooseExpertsOf(call, row, LoneThread{});
    });
}

void CpuLayerKernels::pickRows(Rows from, const int32_t* indices, Rows to) {
    m_workers.runRows(to.count, to.width, [&](int first, int end, Scratch&) {
        for (int row = first; row < end; ++row)
            convertRows(from.slice(indices != nullptr ? indices[row] : row, 1), to.slice(row, 1));
    });
}

void CpuLayerKernels::addExperts(const ExpertSum& call) {
    m_workers.runRows(call.sums.count, call.sums.width, [&](int first, int end, Scratch&) {
        const int width = call.sums.width;
        for (int row = first; row < end; ++row) {
            auto* sums = reinterpret_cast<float*>(call.sums.row(row));
            if (call.clears) std::fill_n(sums, width, 0);
            for (const auto [index, weight] : std::span(call.choices + ptrdiff_t{row} * call.chosen, call.chosen)) {
                const int own = index - call.firstIndex;
                if (own < 0 || own >= call.outputs.count) continue;
                const auto* outputs = reinterpret_cast<const float*>(call.outputs.row(own));
                for (int column = 0; column < width; ++column) sums[column] += weight * outputs[column];
            }
        }
    });
}

}  // namespace kvscope::cpu
