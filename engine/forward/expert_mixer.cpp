#include "engine/forward/expert_mixer.h"

#include <algorithm>
#include <numeric>

namespace kvscope {
namespace {

constexpr int fewestBatchRows = 128;
// The libraries prepare a kernel for each shape, so larger products take some rows too many. Those belong to the next
// expert, which then overwrites them.
constexpr int mostUnpaddedRows = 24;
constexpr int paddedRows = 8;

}  // namespace

ExpertMixer::ExpertMixer(const LayerTools& tools)
    : m_tools(tools),
      m_routing(tools.model.experts.routing),
      m_batchRows(std::max(fewestBatchRows, static_cast<int>(tools.mostRows))),
      m_logits(tools.backend, Scalar::F32, tools.mostRows, tools.widths.routerLogits),
      m_choices(tools.backend, tools.mostRows * m_routing.chosen),
      m_sources(tools.backend, tools.mostRows * m_routing.chosen),
      m_inputs(tools.backend, tools.compute, m_batchRows + paddedRows, tools.model.hiddenSize),
      m_gateUp(tools.backend, tools.compute, m_batchRows + paddedRows, size_t{2} * tools.widths.expert),
      m_gated(tools.backend, tools.compute, m_batchRows + paddedRows, tools.widths.expert),
      m_outputs(tools.backend, Scalar::F32, m_batchRows + paddedRows, tools.model.hiddenSize) {}

Rows ExpertMixer::route(const Model::Layer& weights, Rows in) {
    const int sharedGates = m_tools.model.experts.shared == SharedExpert::Gated ? 1 : 0;
    const Rows logits = m_logits.view(in.count, m_tools.widths.routerLogits);
    m_tools.backend.project(in, weights[MatrixRole::Router], logits.columns(0, m_routing.experts + sharedGates));
    m_tools.kernels.chooseExperts({.routing = m_routing,
                                   .logits = logits.columns(0, m_routing.experts),
                                   .choiceBias = weights[VectorRole::ChoiceBias],
                                   .expertScales = weights[VectorRole::ExpertScales],
                                   .choices = m_choices.data()});
    sortChoices(in.count);
    return logits.columns(m_routing.experts, sharedGates);
}

void ExpertMixer::sortChoices(int rows) {
    std::vector<ExpertChoice> choices = m_choices.download(0, static_cast<size_t>(rows) * m_routing.chosen);
    m_starts.assign(m_routing.experts + 1, 0);
    for (const ExpertChoice& choice : choices) ++m_starts[choice.index + 1];
    std::partial_sum(m_starts.begin(), m_starts.end(), m_starts.begin());
    std::vector<int> next = m_starts;
    std::vector<int32_t> sources(choices.size());
    for (int at = 0; ExpertChoice& choice : choices) {
        choice.index = next[choice.index]++;
        sources[choice.index] = at++ / m_routing.chosen;
    }
    m_choices.upload(choices);
    m_sources.upload(sources);
}

void ExpertMixer::mix(const Model::Layer& weights, Rows in, const LinearPrecision& precision, Rows sums, bool clears) {
    for (int first = 0, end = 0; m_starts[first] < m_starts.back(); first = end) {
        // No expert has more rows than a step.
        end =
            static_cast<int>(std::ranges::upper_bound(m_starts, m_starts[first] + m_batchRows) - m_starts.begin()) - 1;
        runBatch(weights, first, end, in, precision);
        m_tools.kernels.addExperts({.outputs = m_outputs.view(m_starts[end] - m_starts[first], sums.width),
                                    .firstIndex = m_starts[first],
                                    .choices = m_choices.data(),
                                    .chosen = m_routing.chosen,
                                    .sums = sums,
                                    .clears = clears && first == 0});
    }
}

void ExpertMixer::runBatch(const Model::Layer& weights, int firstExpert, int endExpert, Rows in,
                           const LinearPrecision& precision) {
    const int firstRow = m_starts[firstExpert];
    const int rows = m_starts[endExpert] - firstRow;
    const auto projectEach = [&](Rows from, const auto matrix, Rows to) {
        for (int expert = firstExpert; expert < endExpert; ++expert) {
            const int first = m_starts[expert] - firstRow;
            const int own = m_starts[expert + 1] - m_starts[expert];
            if (own == 0) continue;
            const int count = own > mostUnpaddedRows ? roundUp(own, paddedRows) : own;
            m_tools.backend.project(from.slice(first, count), {*(weights.experts[expert].*matrix), precision},
                                    to.slice(first, count));
        }
    };
    const int size = m_tools.widths.expert;
    const Rows inputs = m_inputs.view(rows, in.width);
    const Rows gateUp = m_gateUp.view(rows, 2 * size);
    const Rows gated = m_gated.view(rows, size);
    m_tools.kernels.pickRows(in, m_sources.data() + firstRow, inputs);
    projectEach(inputs, &Model::Expert::gateUp, gateUp);
    m_tools.kernels.gate({m_tools.model.gating, gateUp.columns(0, size), gateUp.columns(size, size), gated});
    projectEach(gated, &Model::Expert::down, m_outputs.view(rows, in.width));
}

}  // namespace kvscope
