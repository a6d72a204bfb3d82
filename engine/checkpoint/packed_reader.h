#pragma once

#include <set>

#include "engine/checkpoint/quantization_config.h"
#include "engine/checkpoint/tensor_shelf.h"
#include "kernels/host_matrix.h"

namespace kvscope {

// Joins the tensors of a quantized layer into a matrix, which goes by the name of the floats that it stands for. Every
// size is checked here, since the kernels trust them. Throws InputError.
class PackedReader {
public:
    PackedReader(TensorShelf& shelf, WeightQuantization quantization);

    bool holds(const std::string& name) const;
    HostMatrix take(const std::string& name, int outputs, int inputs);
    std::vector<HostMatrix> takeExperts(const std::string& name, int count, int outputs, int inputs);

    // Whether the tensor is one that an exporter leaves beside a packed layer, and that changes nothing.
    bool isIdle(const TensorShelf::Entry& entry) const;
    // Of the matrices taken so far: whether they say how to round their inputs, and what the user should know.
    bool declaresInputs() const;
    std::string note() const;

private:
    using Entry = TensorShelf::Entry;

    HostMatrix takeInWords(const std::string& layer, int outputs, int inputs);
    HostMatrix takeByRows(const std::string& layer, int outputs, int inputs);
    WeightPlane codesByRows(const Entry& codes, int outputs, int inputs) const;
    void takeZeroPoints(const std::string& layer, const PackingRule& rule, PackedWeights& weights);
    void takeGroups(const std::string& name, PackedWeights& weights);
    // The first of these tensors that is there.
    std::optional<Entry> takeAny(const std::string& start, std::initializer_list<const char*> endings);
    PackingRule ruleFor(const Entry& scales, const PackedWeights& weights, int64_t scaleRows,
                        int64_t scaleColumns) const;
    HostMatrix declare(const PackedWeights& weights, InputScheme inputs, std::optional<float> inputScale);

    TensorShelf& m_shelf;
    WeightQuantization m_quantization;
    std::set<std::string> m_layers;
    std::set<std::string> m_codeWords;
    std::set<std::string> m_inputWords;
    bool m_roundsAllInputs = true;
};

}  // namespace kvscope
