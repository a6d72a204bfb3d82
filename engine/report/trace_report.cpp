#include "engine/report/trace_report.h"

#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

using Json = nlohmann::ordered_json;

std::string oneLineOf(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json eventOf(const TraceEvent& event, int track) {
    const WorkLabel& label = event.label;
    Json arguments{{"phase", label.phase}};
    if (label.layer != WorkLabel::noLayer) arguments["layer"] = label.layer;
    if (label.batch > 0) arguments.update({{"batch", label.batch}, {"ctx", label.ctx}});
    return {{"name", event.kernel},
            {"cat", label.phase},
            {"ph", "X"},
            {"pid", 1},
            {"tid", track},
            {"ts", event.startNanoseconds / 1000},
            {"dur", event.nanoseconds / 1000},
            {"args", arguments}};
}

}  // namespace

std::string chromeTrace(const Trace& trace) {
    std::vector<std::string> tracks = trace.lanes;
    tracks.insert(tracks.end(), {"Model, all lanes", "Statistics and other"});
    const Json about{{"omitted_events", trace.omittedEvents}, {"dropped_records", trace.droppedRecords}};
    std::string text = R"({"displayTimeUnit":"ns","otherData":)" + oneLineOf(about) + R"(,"traceEvents":[)";
    // Event by event, because one tree of them all would take ten times the memory.
    const auto append = [&](const Json& event) { text += (text.back() == '[' ? "\n" : ",\n") + oneLineOf(event); };
    for (size_t track = 0; track < tracks.size(); ++track) {
        append({{"name", "thread_name"},
                {"ph", "M"},
                {"pid", 1},
                {"tid", track + 1},
                {"args", {{"name", tracks[track]}}}});
    }
    const auto lanes = static_cast<int>(trace.lanes.size());
    for (const TraceEvent& event : trace.events) {
        const int lane = event.label.lane;
        append(eventOf(event, 1 + (lane >= 0 ? lane : lanes + (lane == WorkLabel::noLane ? 1 : 0))));
    }
    return text + "\n]}\n";
}

}  // namespace kvscope
