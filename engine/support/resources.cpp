#include "engine/support/resources.h"

// Defines a zero-terminated array with the file's bytes. The assembler finds the file on the include path.
#define KV_EMBED(symbol, path)                                                             \
    asm(".pushsection .rodata\n" #symbol ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern "C" __attribute__((visibility("hidden"))) const char symbol[]  // NOLINT(bugprone-macro-parentheses)

KV_EMBED(kvscopePresets, "resources/presets.json");
KV_EMBED(kvscopeDefaultText, "resources/default_text.txt");
KV_EMBED(kvscopeReportTemplate, "resources/report.html");

namespace kvscope::resources {

std::string_view presets() {
    return kvscopePresets;
}

std::string_view defaultText() {
    return kvscopeDefaultText;
}

std::string_view reportTemplate() {
    return kvscopeReportTemplate;
}

}  // namespace kvscope::resources
