#include "engine/jobs/other_gpus.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <format>
#include <ranges>
#include <thread>

#include "engine/records/record_stream.h"
#include "engine/records/remote_request.h"

namespace kvscope {
namespace {

constexpr const char* visibleGpusVariable = "CUDA_VISIBLE_DEVICES";
constexpr std::chrono::milliseconds betweenLooksAtWorker{20};

// The back end has loaded and started the driver.
int visibleGpuCount() {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* entry = driver == nullptr ? nullptr : dlsym(driver, "cuDeviceGetCount");
    int count = 1;
    return entry != nullptr && reinterpret_cast<int (*)(int*)>(entry)(&count) == 0 ? count : 1;
}

std::string requestLineOf(CompareRequest request) {
    CarriedFiles plans;
    std::vector<std::string> lanes = request.formats;
    lanes.push_back(request.reference);
    for (const std::string& name : lanes) {
        if (const std::string* text = carriedFile(name)) plans[name] = *text;
    }
    return encodeRemoteRequest({std::move(request), std::move(plans)}) + "\n";
}

}  // namespace

OtherGpus otherGpusThan(const DeviceInfo& device) {
    if (!device.copiesWeights) return {};
    OtherGpus others{std::filesystem::read_symlink("/proc/self/exe").replace_filename("kvscope-cli"), {}};
    const char* listed = std::getenv(visibleGpusVariable);  // NOLINT(concurrency-mt-unsafe): nothing sets it
    const auto names = std::string_view(listed == nullptr ? "" : listed) | std::views::split(',') |
                       std::ranges::to<std::vector<std::string>>();
    for (int index = 1; index < visibleGpuCount(); ++index)
        others.names.push_back(names.empty() ? std::to_string(index) : names.at(index));
    return others;
}

bool canShareOut(const CompareRequest& request) {
    return request.shard.isWhole() && !request.resumption && !isStream(request.textPath) &&
           !isStream(request.tokensPath);
}

// A worker that cannot start leaves no records, which finish() reports.
ShardWorker::ShardWorker(const std::filesystem::path& program, const std::string& gpu, CompareRequest request)
    : m_records(fdopen(memfd_create("shard", MFD_CLOEXEC), "r")) {
    const std::string line = requestLineOf(std::move(request));
    std::array<int, 2> ends{};
    if (!m_records || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    m_input.reset(fdopen(ends[0], "w"));
    File workerEnd(fdopen(ends[1], "r"));

    std::array<std::string, 4> words{"env", std::format("{}={}", visibleGpusVariable, gpu), program, "worker"};
    const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data()};
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&streams, fileno(m_records.get()), STDOUT_FILENO);
    if (pid_t process = 0; posix_spawnp(&process, "env", &streams, nullptr, arguments.data(), environ) == 0)
        m_process = process;
    posix_spawn_file_actions_destroy(&streams);
    workerEnd.reset();
    send(ends[0], line.data(), line.size(), MSG_NOSIGNAL);
}

ShardWorker::~ShardWorker() {
    if (!m_process) return;
    kill(*m_process, SIGKILL);
    waitpid(*m_process, nullptr, 0);
}

RunResults ShardWorker::finish(Job& job) {
    if (!m_process) throw std::runtime_error("Its worker did not start.");
    while (waitpid(*m_process, nullptr, WNOHANG) == 0) {
        job.advance(1);
        std::this_thread::sleep_for(betweenLooksAtWorker);
    }
    m_process.reset();
    job.advance(1);  // an interrupt reaches the worker too
    const MappedFile stream(std::format("/proc/self/fd/{}", fileno(m_records.get())));
    RecordDecoder decoder;
    decoder.feed({reinterpret_cast<const char*>(stream.bytes().data()), stream.bytes().size()});
    RunResults shard;
    while (std::optional<Record> record = decoder.next()) shard.add(std::move(*record));
    if (shard.start && !shard.partial()) return shard;
    throw std::runtime_error(shard.end && !shard.end->message.empty() ? shard.end->message : "Its worker ended early.");
}

}  // namespace kvscope
