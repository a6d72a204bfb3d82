#pragma once

#include "engine/checkpoint/tensor_shelf.h"
#include "kernels/packed_weights.h"

// Views of a quantized layer's tensors. All throw InputError for a type or shape that does not fit.
namespace kvscope {

// Cells of `bits` in I32 words, or two to a U8. The tensor has `lines` lines of equal length.
WeightPlane packedPlane(const TensorShelf::Entry& entry, CellType type, int bits, PlaneOrder order, int64_t lines);
// Of any float type. A U8 is an exponent, as in the MX formats.
WeightPlane floatPlane(const TensorShelf::Entry& entry, PlaneOrder order, int64_t lines);
// Share `index` of `count` equal ones.
WeightPlane shareOf(WeightPlane plane, int index, int count);

void requireDtype(const TensorShelf::Entry& entry, std::string_view dtype);
int64_t wordsFor(int64_t cells, int bits);
// So many positive numbers.
std::vector<float> scalesOf(const TensorShelf::Entry& entry, int count);

}  // namespace kvscope
