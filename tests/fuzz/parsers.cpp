// One libFuzzer target for each parser, chosen with --parser=NAME. Refusing the bytes with an InputError is right; any
// other exception, like a crash or a hang, is a finding.

#include <unistd.h>

#include <cstring>
#include <fstream>
#include <print>
#include <ranges>
#include <sstream>

#include "engine/chat/chat_format.h"
#include "engine/chat/workload.h"
#include "engine/checkpoint/model_description.h"
#include "engine/dump/npy.h"
#include "engine/format/format.h"
#include "engine/gguf/gguf_file.h"
#include "engine/records/record_codec.h"
#include "engine/records/remote_request.h"
#include "engine/records/resumption.h"
#include "engine/records/run_file.h"
#include "engine/report/exports.h"
#include "engine/report/reports.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

const fs::path& workFolder() {
    static const fs::path folder = fs::temp_directory_path() / std::format("kvscope-fuzz-{}", getpid());
    return folder;
}

fs::path fileOf(std::string_view name, std::string_view bytes) {
    const fs::path path = workFolder() / name;
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
}

// So that ASan sees a tensor that reaches out of its file.
void touch(std::span<const std::byte> bytes) {
    [[maybe_unused]] static volatile std::byte sink;
    if (!bytes.empty()) sink = bytes.front() ^ bytes.back();
}

void useTokenizer(const fs::path& path) {
    const Tokenizer tokenizer(path);
    std::vector<int32_t> tokens = tokenizer.encode("<s>Déjà  vu, it's 2024!\r\n\t한글 👍🏽 e\u0301 <|end|> ");
    tokens.append_range(std::views::iota(-1, 8));
    tokenizer.decode(tokens);
    for (const int32_t token : tokens) tokenizer.bytesOf(token);
}

void useFormat(std::string_view typed) {
    for (const LayerFormat& layer : parseFormat(typed).layers(3)) {
        for (const int headDim : {128, 40}) bitsPerValue(fitted(layer, typed, headDim, Scalar::Bf16), headDim);
    }
}

void useRun(const RunResults& run) {
    if (!run.start) return;
    textReport(run);
    for (const ExportKind kind : {ExportKind::Html, ExportKind::Json, ExportKind::Csv})
        exportRun(run, kind, {.withText = true});
    saveRun("/dev/null", run, TextInRun::LeftOut);
    Resumption(run).begin(*run.start);
}

// Each record follows its length as a u32, unpacked: no change would get past a frame's checksum.
void fuzzRecords(std::string_view bytes) {
    RunResults run;
    for (uint32_t length = 0; bytes.size() >= sizeof length;) {
        std::memcpy(&length, bytes.data(), sizeof length);
        const std::string_view stored = bytes.substr(sizeof length, length);
        bytes.remove_prefix(sizeof length + stored.size());
        try {
            if (std::optional<Record> record = decodeRecord(stored)) run.add(std::move(*record));
        } catch (const MalformedRecord&) {
            break;
        } catch (const InputError&) {
            break;
        }
    }
    useRun(run);
}

void fuzzRunFile(std::string_view bytes) {
    std::istringstream file{std::string(bytes)};
    openRun(file, "the run");
}

void fuzzSafetensors(std::string_view bytes) {
    SafetensorsFile file(fileOf("model.safetensors", bytes));
    for (const auto& [name, tensor] : file.tensors()) touch(tensor.bytes);
    for (const std::string& name : file.tensors() | std::views::keys) file.floats(name);
}

void fuzzGguf(std::string_view bytes) {
    const fs::path path = fileOf("model.gguf", bytes);
    const GgufFile file(path);
    for (const GgufTensor& tensor : file.tensors() | std::views::values) touch({tensor.data, tensor.bytes});
    readModelDescription(path);
    useTokenizer(path);
}

void fuzzNpy(std::string_view bytes) {
    if (bytes.starts_with(npyMagic)) touch(readNpy(std::as_bytes(std::span(bytes)), "k.npy").stored.bytes);
}

void fuzzTemplate(std::string_view bytes) {
    static const auto messages = jinja::Value::parse(R"([{"role": "system", "content": " Be brief. "},
        {"role": "user", "content": "Où?"}, {"role": "assistant", "content": "<think>a</think>b",
         "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1, 2.5, null, true]}}}]}])");
    ChatFormat(fileOf("chat_template.jinja", bytes).parent_path())
        .render(messages, messages.back()["tool_calls"], "it");
}

using Parser = void (*)(std::string_view);

const std::map<std::string_view, Parser> parsers{
    {"chats", [](std::string_view bytes) { Workload{fileOf("chats.jsonl", bytes)}; }},
    {"config", [](std::string_view bytes) { readModelDescription(fileOf("config.json", bytes).parent_path()); }},
    {"format", [](std::string_view bytes) { isPlanFile(bytes) ? void() : useFormat(bytes); }},
    {"gguf", fuzzGguf},
    {"npy", fuzzNpy},
    {"plan", [](std::string_view bytes) { useFormat(fileOf("plan.json", bytes).string()); }},
    {"records", fuzzRecords},
    {"request", [](std::string_view bytes) { decodeRemoteRequest(bytes); }},
    {"run_file", fuzzRunFile},
    {"safetensors", fuzzSafetensors},
    {"template", fuzzTemplate},
    {"tokenizer", [](std::string_view bytes) { useTokenizer(fileOf("tokenizer.json", bytes)); }},
};

Parser chosenParser = nullptr;

}  // namespace
}  // namespace kvscope

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    using namespace kvscope;
    for (const std::string_view argument : std::span(*arguments, *count)) {
        for (const auto& [name, parser] : parsers) {
            if (argument == std::format("--parser={}", name)) chosenParser = parser;
        }
    }
    if (chosenParser == nullptr) {
        std::println(stderr, "Give --parser=NAME, one of {}.", parsers | std::views::keys);
        std::exit(2);
    }
    fs::create_directory(workFolder());
    return std::atexit([] { fs::remove_all(workFolder()); });
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    try {
        kvscope::chosenParser({reinterpret_cast<const char*>(data), size});
    } catch (const kvscope::InputError&) {
    }
    return 0;
}
