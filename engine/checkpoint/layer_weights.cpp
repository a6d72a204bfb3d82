#include "engine/checkpoint/layer_weights.h"

#include <cmath>
#include <format>
#include <numeric>

namespace kvscope {
namespace {

void stack(LinearWeights& onto, const LinearWeights& more) {
    onto.parts.append_range(more.parts);
    onto.bias.append_range(more.bias);
}

// Its one part repeats a pattern of runs of these lengths. This gives a part for each, of all its runs.
std::vector<LinearWeights> unweave(const LinearWeights& woven, std::initializer_list<int> lengths) {
    const HostMatrix& matrix = woven.parts.front();
    const int period = std::reduce(lengths.begin(), lengths.end());
    std::vector<LinearWeights> strands;
    for (int first = 0; const int length : lengths) {
        std::vector<int32_t> rows;
        std::vector<float> bias;
        for (int index = 0; index < matrix.rows() / period * length; ++index) {
            rows.push_back(index / length * period + first + index % length);
            if (!woven.bias.empty()) bias.push_back(woven.bias[rows.back()]);
        }
        strands.push_back({{matrix.pickRows(rows)}, std::move(bias)});
        first += length;
    }
    return strands;
}

LinearWeights stacked(const std::vector<LinearWeights>& pieces) {
    LinearWeights all;
    for (const LinearWeights& piece : pieces) stack(all, piece);
    return all;
}

class LayerTaker {
public:
    LayerTaker(TensorStock& stock, const std::string& prefix, const ModelDescription& model,
               const LayerDescription& layer)
        : m_stock(stock), m_prefix(prefix), m_model(model), m_layer(layer), m_hidden(model.hiddenSize) {}

    LayerWeights take() && {
        norm(InputNorm, "input_layernorm", m_hidden);
        if (m_layer.isRecurrent()) {
            takeDelta();
        } else {
            m_layer.isLatent ? takeLatentAttention() : takeAttention();
        }
        norm(m_model.outputNorms ? OutputNorm : MlpNorm, "post_attention_layernorm", m_hidden);
        if (m_model.outputNorms) {
            norm(MlpNorm, "pre_feedforward_layernorm", m_hidden);
            norm(MlpOutputNorm, "post_feedforward_layernorm", m_hidden);
        }
        if (m_layer.mlpSize > 0) takeDenseMlp();
        if (m_layer.hasExperts) takeRouterAndExperts();
        if (const int size = m_model.layerInputSize; size > 0) {
            m_weights.matrices[LayerInputGate] = linear("per_layer_input_gate", size, m_hidden);
            m_weights.matrices[LayerInputOutput] = linear("per_layer_projection", m_hidden, size);
            norm(LayerInputNorm, "post_per_layer_input_norm", m_hidden);
        }
        if (m_model.layerScales) m_weights.streamScale = values("layer_scalar", 1).front();
        return std::move(m_weights);
    }

private:
    using enum VectorRole;
    using enum MatrixRole;

    std::vector<float> values(const std::string& name, int size) { return m_stock.takeVector(m_prefix + name, size); }

    void norm(VectorRole role, const std::string& name, int size) {
        m_weights.vectors[role] = takeNorm(m_stock, m_model, m_prefix + name + ".weight", size);
    }

    LinearWeights linear(const std::string& name, int outputs, int inputs, bool hasBias = false) {
        return {{m_stock.takeMatrix(m_prefix + name + ".weight", outputs, inputs)},
                hasBias ? values(name + ".bias", outputs) : std::vector<float>()};
    }

    void takeAttention() {
        const int headDim = m_layer.headDim;
        const int queryWidth = m_layer.queryHeads * headDim;
        const auto input = [&](const std::string& name, int width) {
            return linear("self_attn." + name, width, m_hidden, m_model.qkvBias);
        };
        std::vector pieces{input("q_proj", m_model.gatedAttention ? 2 * queryWidth : queryWidth)};
        if (m_model.gatedAttention) pieces = unweave(pieces.front(), {headDim, headDim});
        if (m_model.headNorms) norm(QueryNorm, "self_attn.q_norm", headDim);
        if (m_layer.ownsCache()) {
            pieces.insert(pieces.begin() + 1, input("k_proj", m_layer.kvHeads * headDim));
            if (!m_layer.keysAreValues) pieces.insert(pieces.begin() + 2, input("v_proj", m_layer.kvHeads * headDim));
            if (m_model.headNorms) norm(KeyNorm, "self_attn.k_norm", headDim);
        } else {
            // Published checkpoints hold these, although nothing uses them.
            for (const char* unused : {"self_attn.k_", "self_attn.v_"}) m_stock.discard(m_prefix + unused);
        }
        m_weights.matrices[Input] = stacked(pieces);
        m_weights.matrices[Output] = linear("self_attn.o_proj", m_hidden, queryWidth, m_model.outputBias);
    }

    void takeLatentAttention() {
        const auto [queryRank, kvRank, plainDim, rotatedDim, valueDim, isInterleaved] = m_model.latent;
        const int heads = m_layer.queryHeads;
        LinearWeights& input = m_weights.matrices[Input] =
            linear("self_attn.kv_a_proj_with_mqa", m_layer.headDim, m_hidden);
        norm(KeyNorm, "self_attn.kv_a_layernorm", kvRank);
        if (queryRank > 0) {
            stack(input, linear("self_attn.q_a_proj", queryRank, m_hidden));
            norm(QueryNorm, "self_attn.q_a_layernorm", queryRank);
            m_weights.matrices[QueryUp] = linear("self_attn.q_b_proj", heads * (plainDim + rotatedDim), queryRank);
        } else {
            stack(input, linear("self_attn.q_proj", heads * (plainDim + rotatedDim), m_hidden));
        }
        m_weights.matrices[Output] = linear("self_attn.o_proj", m_hidden, heads * valueDim);

        const HostMatrix up = linear("self_attn.kv_b_proj", heads * (plainDim + valueDim), kvRank).parts.front();
        // As a slice of packed weights, each head would take all of the tensor to a GPU.
        for (int first = 0; first < up.rows(); first += plainDim + valueDim)
            m_weights.latentHeads.push_back(
                {up.slice(first, plainDim).transposed(), up.slice(first + plainDim, valueDim).copiedIfPacked()});
    }

    LinearWeights takeDeltaInput() {
        const DeltaShape& shape = m_layer.delta;
        const auto input = [&](const std::string& name, int width) {
            return linear("linear_attn.in_proj_" + name, width, m_hidden);
        };
        if (m_model.layout != TensorLayout::Qwen3Next) {
            return stacked({input("qkv", shape.convolvedWidth()), input("z", shape.valueWidth()),
                            input("b", shape.valueHeads), input("a", shape.valueHeads)});
        }
        const int served = shape.valueHeads / shape.keyHeads;
        LinearWeights all =
            stacked(unweave(input("qkvz", shape.convolvedWidth() + shape.valueWidth()),
                            {shape.keyDim, shape.keyDim, served * shape.valueDim, served * shape.valueDim}));
        stack(all, stacked(unweave(input("ba", 2 * shape.valueHeads), {served, served})));
        return all;
    }

    void takeDelta() {
        const DeltaShape& shape = m_layer.delta;
        m_weights.matrices[Input] = takeDeltaInput();
        m_weights.matrices[Output] = linear("linear_attn.out_proj", m_hidden, shape.valueWidth());
        m_weights.vectors[DeltaNorm] = values("linear_attn.norm.weight", shape.valueDim);
        m_weights.vectors[StepBiases] = values("linear_attn.dt_bias", shape.valueHeads);
        m_weights.vectors[DecayRates] = values("linear_attn.A_log", shape.valueHeads);
        for (float& rate : m_weights.vectors[DecayRates]) rate = -std::exp(rate);

        const std::vector<float> byChannel =
            m_stock.takeValues(m_prefix + "linear_attn.conv1d.weight", {shape.convolvedWidth(), 1, shape.taps});
        std::vector<float>& byTap = m_weights.vectors[Filters];
        for (int tap = 0; tap < shape.taps; ++tap) {
            for (size_t at = tap; at < byChannel.size(); at += shape.taps) byTap.push_back(byChannel[at]);
        }
    }

    ExpertWeights mlp(const std::string& name, int size, bool hasBias) {
        const bool isNumbered = m_stock.has(m_prefix + name + "w1.weight");  // Mixtral's
        return {stacked({linear(name + (isNumbered ? "w1" : "gate_proj"), size, m_hidden, hasBias),
                         linear(name + (isNumbered ? "w3" : "up_proj"), size, m_hidden, hasBias)}),
                linear(name + (isNumbered ? "w2" : "down_proj"), m_hidden, size, hasBias)};
    }

    void takeDenseMlp() {
        const SharedExpert shared = m_model.experts.shared;
        const bool isShared = m_layer.hasExperts && shared != SharedExpert::NormedApart;
        const char* const sharedName = shared == SharedExpert::Gated ? "mlp.shared_expert." : "mlp.shared_experts.";
        auto [gateUp, down] = mlp(isShared ? sharedName : "mlp.", m_layer.mlpSize, m_model.mlpBias);
        m_weights.matrices[GateUp] = std::move(gateUp);
        m_weights.matrices[Down] = std::move(down);
    }

    void takeRouterAndExperts() {
        const ExpertsDescription& experts = m_model.experts;
        const int count = experts.routing.experts;
        std::string block = "mlp.";
        std::string router = m_model.layout == TensorLayout::GptOss ? "router" : "gate";
        if (m_model.layout == TensorLayout::Mixtral && !m_stock.has(m_prefix + "mlp.gate.weight"))
            block = "block_sparse_moe.";
        if (experts.shared == SharedExpert::NormedApart) {
            block = "";
            router = "router.proj";
            takeNormsApart();
        }
        LinearWeights& routing = m_weights.matrices[Router] = linear(block + router, count, m_hidden, experts.biases);
        if (experts.shared == SharedExpert::Gated) stack(routing, linear("mlp.shared_expert_gate", 1, m_hidden));
        if (experts.choiceBias) m_weights.vectors[ChoiceBias] = values("mlp.gate.e_score_correction_bias", count);

        if (m_stock.has(m_prefix + block + "experts.gate_up_proj")) return takeFusedExperts(block + "experts.");
        for (int expert = 0; expert < count; ++expert)
            m_weights.experts.push_back(mlp(std::format("{}experts.{}.", block, expert), experts.size, experts.biases));
    }

    void takeNormsApart() {
        norm(SharedOutputNorm, "post_feedforward_layernorm_1", m_hidden);
        norm(ExpertsNorm, "pre_feedforward_layernorm_2", m_hidden);
        norm(ExpertsOutputNorm, "post_feedforward_layernorm_2", m_hidden);
        m_weights.vectors[ExpertScales] = values("router.per_expert_scale", m_model.experts.routing.experts);
        m_weights.vectors[RouterNorm] = values("router.scale", m_hidden);
        for (float& factor : m_weights.vectors[RouterNorm]) factor /= std::sqrt(static_cast<float>(m_hidden));
    }

    // One tensor holds a projection of all the experts.
    std::vector<LinearWeights> fused(const std::string& name, int outputs, int inputs) {
        const int count = m_model.experts.routing.experts;
        const auto stacking =
            m_model.layout == TensorLayout::GptOss ? Stacking::InputsByOutputs : Stacking::OutputsByInputs;
        std::vector<LinearWeights> each;
        for (const HostMatrix& matrix : m_stock.takeMatrices(m_prefix + name, count, outputs, inputs, stacking))
            each.push_back({{matrix}});
        if (!m_model.experts.biases) return each;
        const std::vector<float> biases = m_stock.takeValues(m_prefix + name + "_bias", {count, outputs});
        for (size_t expert = 0; expert < each.size(); ++expert)
            each[expert].bias.assign_range(std::span(biases).subspan(expert * outputs, outputs));
        return each;
    }

    void takeFusedExperts(const std::string& block) {
        const int size = m_model.experts.size;
        const std::vector<LinearWeights> gateUps = fused(block + "gate_up_proj", 2 * size, m_hidden);
        const std::vector<LinearWeights> downs = fused(block + "down_proj", m_hidden, size);
        const bool alternates = m_model.layout == TensorLayout::GptOss;
        for (size_t expert = 0; expert < downs.size(); ++expert)
            m_weights.experts.push_back(
                {alternates ? stacked(unweave(gateUps[expert], {1, 1})) : gateUps[expert], downs[expert]});
    }

    TensorStock& m_stock;
    const std::string& m_prefix;
    const ModelDescription& m_model;
    const LayerDescription& m_layer;
    int m_hidden;
    LayerWeights m_weights;
};

}  // namespace

std::vector<float> takeNorm(TensorStock& stock, const ModelDescription& model, const std::string& name, int size) {
    std::vector<float> factors = stock.takeVector(name, size);
    if (model.normsFromOne) {
        for (float& factor : factors) factor += 1;
    }
    return factors;
}

LayerWeights takeLayer(TensorStock& stock, const std::string& prefix, const ModelDescription& model,
                       const LayerDescription& layer) {
    return LayerTaker(stock, prefix, model, layer).take();
}

}  // namespace kvscope
