#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "engine/jobs/job.h"
#include "engine/records/compare_request.h"
#include "engine/records/run_results.h"
#include "engine/support/files.h"
#include "kernels/backend.h"

namespace kvscope {

struct OtherGpus {
    std::filesystem::path worker;
    std::vector<std::string> names;  // as CUDA_VISIBLE_DEVICES takes them
};

// The visible ones besides this device, if it is a GPU.
OtherGpus otherGpusThan(const DeviceInfo& device);

// Whether another process would find the same text.
bool canShareOut(const CompareRequest& request);

// A process that scores a shard on one GPU. It ends with this object, and with this process.
class ShardWorker {
public:
    ShardWorker(const std::filesystem::path& program, const std::string& gpu, CompareRequest request);
    ShardWorker(const ShardWorker&) = delete;
    ShardWorker& operator=(const ShardWorker&) = delete;
    ~ShardWorker();

    // Waits for its end. Throws Stopped, or std::runtime_error with the reason unless the shard is whole.
    RunResults finish(Job& job);

private:
    File m_input;  // the worker stops when this closes
    File m_records;
    std::optional<pid_t> m_process;
};

}  // namespace kvscope
