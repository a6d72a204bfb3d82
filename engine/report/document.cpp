#include "engine/report/document.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/findings.h"
#include "engine/records/kl_profile.h"
#include "engine/records/lane_wording.h"
#include "engine/records/token_text.h"
#include "engine/report/charts.h"
#include "engine/report/fix_tables.h"
#include "engine/report/input_tables.h"
#include "engine/report/privacy.h"
#include "engine/report/tokens_hash.h"
#include "engine/report/tuning_tables.h"
#include "engine/report/weight_table.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr size_t mostFindingsListed = 20;
constexpr size_t mostLayersListed = 5;
constexpr int quotedTokens = 16;

std::string quotation(const std::vector<std::string>& pieces) {
    return joined(pieces, "") | std::views::split('\n') | std::views::join_with(std::string_view("\u21b5")) |
           std::ranges::to<std::string>();
}

// For JSON, whose strings hold no line end.
std::string onOneLine(std::string_view text) {
    std::string line;
    for (const auto letters : text | std::views::split('\n'))
        line.append_range(letters | std::views::drop_while([](char letter) { return letter == ' '; }));
    return line;
}

class DocumentWriter {
public:
    DocumentWriter(const RunResults& results, const ExportOptions& options)
        : m_results(results),
          m_start(results.start.value()),
          m_options(options),
          m_lanes(summarize(results)),
          m_ranked(inRankOrder(m_lanes)) {}

    Document write() && {
        addVerdict();
        addFindings();
        addTuning();
        m_start.isDump() ? addDumpErrors() : addQuality();
        addWeights();
        addAttributions();
        addRecall();
        add(Heading, "Lost values");
        add(faultTable(m_results, m_ranked));
        addCosts();
        if (m_options.withText && !m_start.isDump()) addQuotations();
        addConditions();
        return {"KV cache formats for " + m_start.model, std::move(m_blocks)};
    }

private:
    using enum DocumentBlock::Kind;

    void add(DocumentBlock::Kind kind, std::string text) {
        if (!text.empty()) m_blocks.push_back({kind, std::move(text)});
    }

    void add(DocumentBlock::Kind kind, const std::vector<std::string>& texts) {
        for (const std::string& text : texts) add(kind, text);
    }

    void add(RunTable figures) {
        for (TableRow& row : figures.rows) row.resize(figures.alignments.size());
        m_blocks.push_back({Table, figures.alignments, std::move(figures.rows)});
        add(Note, figures.notes);
    }

    void addVerdict() {
        const Verdict verdict = verdictOf(m_results, m_lanes, m_options.criteria);
        add(Answer, verdict.advice.headline);
        add(Paragraph, verdict.advice.reason);
        add(Warning, verdict.warnings);
        if (m_results.partial()) add(Warning, "The run did not finish, so these results are partial.");
        if (m_start.recording)
            add(Warning, "This is the recording that ships with KVScope, not a run of the sender's.");
        add(Paragraph, joined(verdict.remarks, " "));
        if (!verdict.deployment) return;
        add(Paragraph, std::format("In {}:", verdict.deployment->engine));
        add(Code, verdict.deployment->flags);
        add(Note, joined(verdict.deployment->notes, " "));
    }

    void addFindings() {
        const std::vector<Finding> findings = findingsOf(m_results, m_lanes, m_options.criteria.engine);
        add(Heading, "Findings");
        if (findings.empty()) add(Paragraph, "The statistics show no fault in any layer or head.");
        RunTable list{"<<<", {{"Format", "Evidence", "Fix"}}};
        RunTable remedies{"<<", {{"For", "Remedy"}}};
        for (const Finding& finding : findings | std::views::take(mostFindingsListed)) {
            list.rows.push_back({m_lanes[finding.lane].name, finding.text, finding.fix});
            if (finding.repeatsRemedies) continue;
            for (const Remedy& remedy : finding.remedies)
                remedies.rows.push_back({m_lanes[finding.lane].name, remedyText(remedy)});
        }
        if (findings.size() > mostFindingsListed)
            list.notes.push_back(
                std::format("Lesser findings, which the JSON lists: {}.", findings.size() - mostFindingsListed));
        for (const RunTable& each : {list, remedies, fixTable(m_results, m_lanes)}) {
            if (each.rows.size() > 1) add(each);
        }
    }

    void addQuality() {
        const double limit = m_options.criteria.klLimit;
        RunTable quality = qualityTable(m_results, m_ranked);
        const size_t columns = quality.alignments.size();
        quality.alignments += '<';
        quality.rows.front().push_back(std::format("At KL {}", limit));
        for (const auto& [row, lane] : std::views::zip(quality.rows | std::views::drop(1), m_ranked)) {
            row.resize(columns);
            row.emplace_back(gradeName(gradeOf(lane, limit)));
        }
        add(Heading, "Quality");
        add(Chart, klChart(m_ranked, limit));
        add(std::move(quality));
        add(Chart, layerErrorChart(m_results, m_ranked));
        add(Chart, positionKlChart(m_results, m_ranked));
    }

    void addDumpErrors() {
        add(Heading, "Errors");
        add(dumpErrorTable(m_results, m_ranked));
        add(Chart, layerErrorChart(m_results, m_ranked));
        if (m_results.engineCheck) add(Heading, "The engine against its format");
        for (RunTable& errors : engineTables(m_results)) add(std::move(errors));
    }

    void addWeights() {
        RunTable costs = weightTable(m_start, m_lanes);
        if (costs.rows.size() == 1) return;
        add(Heading, "Weights and cache");
        add(std::move(costs));
    }

    void addAttributions() {
        if (m_results.attributions.empty()) return;
        add(Heading, "Where the loss comes from");
        add(Chart, attributionChart(m_results));
        for (const Attribution& attribution : m_results.attributions) {
            add(Paragraph, attributionSentence(m_results, attribution));
            add(attributionTable(m_results, attribution, mostLayersListed));
        }
    }

    void addRecall() {
        if (!m_results.recall) return;
        add(Heading, "Recall");
        add(Chart, recallChart(*m_results.recall, m_ranked));
        for (RunTable& counts : recallTables(m_results, m_ranked)) add(std::move(counts));
    }

    void addTuning() {
        if (!m_results.tuning) return;
        const Tuning& tuning = *m_results.tuning;
        add(Heading, "Tuned plan");
        add(Paragraph, tuningHeadline(tuning));
        add(tuningTable(tuning));
        add(planTable(tuning));
        add(Code, tuning.flags);
        add(Paragraph, "Save this as PLAN.json, and give that to --format:");
        add(Code, onOneLine(tuning.plan));
    }

    void addCosts() {
        add(Heading, m_start.isDump() ? "Memory" : "Memory and KVScope's kernel times");
        add(Chart, memoryChart(m_ranked));
        add(costTable(m_results, m_ranked));
        add(Note, m_results.kernelSource().note);
        add(Note, traitLines(m_start, m_ranked));
    }

    // Empty if the run lacks the tokens there.
    TableRow worstPositionOf(const LaneSummary& lane) const {
        const KlProfile profile = klProfileOf(m_results.scores, lane.lane, m_start.ctx);
        if (profile.worst.empty()) return {};
        const auto [window, position, kl] = profile.worst.front();
        const auto text = std::ranges::find(m_results.tokens, window, &WindowTokens::window);
        if (text == m_results.tokens.end() || position >= std::ssize(text->tokens)) return {};
        const auto before = std::span(text->tokens).first(position + 1).last(std::min(position + 1, quotedTokens));
        return {lane.name, metrics::klMean.format(kl), std::to_string(window), std::to_string(position),
                quotation(tokenPieces(m_results, before))};
    }

    void addQuotations() {
        add(Heading, "From the text");
        RunTable worst{"<>>><", {{"Format", "Highest KL", "Window", "Position", "In predicting what follows"}}};
        for (const LaneSummary& lane : m_ranked | std::views::drop(1)) {
            if (TableRow row = lane.verdict() ? worstPositionOf(lane) : TableRow(); !row.empty())
                worst.rows.push_back(std::move(row));
        }
        worst.rows.size() > 1 ? add(std::move(worst)) : add(Paragraph, "The run holds no scored text.");
        for (const PromptReplies& replies : m_results.replies) {
            RunTable texts{"<<", {{"Format", "Continuation of: " + replies.prompt}}};
            for (const auto& [lane, reply] : std::views::zip(m_lanes, replies.lanes))
                texts.rows.push_back({lane.name, quotation(reply.pieces)});
            add(std::move(texts));
        }
    }

    void addConditions() {
        RunTable conditions{"<<", conditionRows(m_results), m_start.notes};
        std::vector<TableRow>& rows = conditions.rows;
        rows.insert(rows.begin(), {{"Condition", "Value"}, {"KVScope", m_start.version}});
        if (m_results.end && !m_results.end->message.empty()) rows.push_back({"Cause", m_results.end->message});
        if (m_start.weightBytes > 0) rows.push_back({"Weights", countText(m_start.weightBytes) + " bytes"});
        rows.push_back(
            {m_start.isDump() ? "Dump's sampled SHA-256" : "Model's sampled SHA-256",
             m_start.modelHash.empty() ? "not known: the run is from an earlier version" : m_start.modelHash});
        if (!m_start.isDump())
            rows.push_back({"Tokens' SHA-256", tokensHash(m_results).value_or("not known: the run holds no text")});
        add(Heading, "Conditions");
        add(std::move(conditions));
        if (m_options.command.empty()) return;
        add(Paragraph, "This repeats the run. Local files and folders are named without their paths.");
        add(Code, m_options.command);
    }

    const RunResults& m_results;
    const RunStart& m_start;
    const ExportOptions& m_options;
    std::vector<LaneSummary> m_lanes;
    std::vector<LaneSummary> m_ranked;
    std::vector<DocumentBlock> m_blocks;
};

}  // namespace

Document reportDocument(const RunResults& results, const ExportOptions& options) {
    return DocumentWriter(withoutPrivateNames(results), options).write();
}

}  // namespace kvscope
