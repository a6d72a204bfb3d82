#include "kernels/cuda/attention_mma.cuh"

// Each head size has a file of its own, so that they compile in parallel.
template void kvscope::cuda::attendOnTensorCores<512 / kvscope::cuda::blockChannels>(const Gpu&, AttentionPlan&,
                                                                                     Scratch&);
