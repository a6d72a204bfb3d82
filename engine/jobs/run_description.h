#pragma once

#include "engine/jobs/corpus.h"

namespace kvscope {

std::vector<LayerInfo> layerInfosOf(const ModelDescription& model);

RunStart describeRun(const CompareRequest& request, const ModelSetup& setup, const Corpus& corpus,
                     const PassPlan& plan);

}  // namespace kvscope
