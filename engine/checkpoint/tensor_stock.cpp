#include "engine/checkpoint/tensor_stock.h"

#include "engine/checkpoint/gguf_stock.h"
#include "engine/checkpoint/safetensors_stock.h"
#include "engine/gguf/gguf_file.h"

namespace kvscope {

std::unique_ptr<TensorStock> openTensorStock(const std::filesystem::path& model) {
    return isGgufFile(model) ? openGgufStock(model) : openSafetensorsStock(model);
}

}  // namespace kvscope
