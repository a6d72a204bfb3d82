#include "engine/jobs/device.h"

#include <dlfcn.h>

#include <filesystem>
#include <format>

#include "engine/support/input_error.h"
#include "engine/support/wording.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_module.h"

namespace kvscope {
namespace {

// The libraries stay loaded: the back end's code lives in them.
std::unique_ptr<Backend> openCudaBackend() {
    // Asking for the driver first spares a machine without one the loading of cuBLAS.
    if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) throw std::runtime_error("no NVIDIA driver is installed");
    const auto module = std::filesystem::read_symlink("/proc/self/exe").parent_path() / ".." / "lib" / cudaModuleFile;
    if (!std::filesystem::exists(module)) {
        throw std::runtime_error(
            "KVScope's CUDA module is missing; install the package kvscope-cuda, or build again with the CUDA toolkit");
    }
    void* library = dlopen(module.c_str(), RTLD_NOW);
    void* entry = library == nullptr ? nullptr : dlsym(library, cudaModuleEntry);
    if (entry == nullptr) {
        // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message per thread
        throw std::runtime_error(std::format("the CUDA module does not load: {}", dlerror()));
    }
    try {
        return std::unique_ptr<Backend>(reinterpret_cast<decltype(&kvscopeOpenCuda)>(entry)());
    } catch (const std::bad_alloc&) {
        throw std::runtime_error("the GPU has too little free memory to start; other programs may be using it");
    }
}

}  // namespace

std::unique_ptr<Backend> openBackend(std::string_view device, int threads) {
    return device == "cuda" ? openCudaBackend() : openCpuBackend(threads);
}

Device openDevice(const DeviceRequest& request) {
    Device device;
    if (request.device != "cpu") {
        try {
            device.backend = openCudaBackend();
        } catch (const std::runtime_error& error) {
            if (request.device == "cuda") throw InputError("Cannot use a GPU: {}. Use --device cpu.", error.what());
            device.notes.push_back(std::format("Running on the CPU: {}.", error.what()));
        }
    }
    if (!device.backend) device.backend = openCpuBackend(request.threads);

    if (request.compute == "f32") return device;
    if (device.backend->info().hasBf16 || request.compute == "bf16") {
        device.compute = Scalar::Bf16;
    } else {
        device.notes.emplace_back("Computing in f32: this processor has no bf16 instructions.");
    }
    return device;
}

double roomBeside(const Backend& backend, std::span<const MemoryNeed> needs) {
    double room = static_cast<double>(backend.freeBytes()) - libraryNeed().bytes;
    for (const MemoryNeed& need : needs) room -= need.bytes;
    return room;
}

void requireMemory(const Backend& backend, std::vector<MemoryNeed> needs, std::string_view advice) {
    needs.push_back(libraryNeed());
    double total = 0;
    std::vector<std::string> parts;
    for (const MemoryNeed& need : needs) {
        total += need.bytes;
        if (need.bytes > 0) parts.push_back(std::format("{} for {}", formatBytes(need.bytes), need.purpose));
    }
    const auto free = static_cast<double>(backend.freeBytes());
    if (total <= free) return;
    throw InputError("This run needs {} of memory ({}), and {} has {} free. {}", formatBytes(total),
                     joined(parts, ", "), backend.info().name, formatBytes(free), advice);
}

}  // namespace kvscope
