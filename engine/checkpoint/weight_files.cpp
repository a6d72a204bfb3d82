#include "engine/checkpoint/weight_files.h"

#include "engine/checkpoint/weight_index.h"

namespace kvscope {

std::vector<SafetensorsFile> openWeightFiles(const std::filesystem::path& folder) {
    namespace fs = std::filesystem;
    std::vector<SafetensorsFile> files;
    if (fs::exists(folder / singleWeightsFile)) {
        files.emplace_back(folder / singleWeightsFile);
        return files;
    }
    if (!fs::exists(folder / weightIndexFile)) refuseMissingWeights(folder.string());
    for (const std::string& name : readShardNames(folder / weightIndexFile)) {
        if (!fs::exists(folder / name)) {
            throw InputError("{} is missing, though {} lists it. Download or copy it again.", (folder / name).string(),
                             weightIndexFile);
        }
        files.emplace_back(folder / name);
    }
    return files;
}

std::vector<float> valuesOf(const HostTensor& tensor) {
    std::vector<float> values(tensor.size());
    for (size_t index = 0; index < values.size(); ++index) values[index] = loadScalar(tensor.type, tensor.data, index);
    return values;
}

}  // namespace kvscope
