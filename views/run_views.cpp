#include "views/run_views.h"

#include <QComboBox>

#include "engine/records/lane_wording.h"
#include "views/error_figures.h"
#include "views/fault_figures.h"
#include "views/kernel_figures.h"
#include "views/memory_figures.h"
#include "views/scale_figures.h"
#include "views/style.h"

namespace kvscope {
namespace {

class Overview : public View {
public:
    explicit Overview(Selection& selection)
        : View("Overview", "Scales, error, memory and kernel speed of each format, as the model runs.", selection) {
        addFigure("overviewScales", 0, 1, layerScalesFigure);
        addFigure("overviewError", 0, 1, [](const Scene& scene) { return headMapFigure(scene, headMetrics()[0]); });
        addFigure("overviewPool", 1, 1, poolFigure);
        addFigure("overviewRate", 1, 1, [](const Scene& scene) { return kernelRateFigure(scene, kernelKinds()[0]); });
    }

protected:
    QString footnote(const Scene& scene) const override { return kernelConditions(*scene.run); }
};

class ScalesView : public View {
public:
    explicit ScalesView(Selection& selection)
        : View("Scales", "How each format's scales are distributed in every layer and head, for K and V.", selection) {
        addFigure("scaleMaps", 0, 2, scaleMapsFigure);
        addFigure("headScales", 0, 1, headScalesFigure);
    }

protected:
    QString footnote(const Scene& /*scene*/) const override {
        return "A scale turns a group's stored codes into values; each column is one KV head, blank if it has none. "
               "For a cast with no scales at all, the reference's values stand in, without their smallest 1%.";
    }
};

class ErrorView : public View {
public:
    explicit ErrorView(Selection& selection)
        : View("Error", "Where each format loses accuracy: by layer and head, and by position.", selection) {
        QStringList labels;
        for (const HeadMetric& each : headMetrics()) labels << toQString(each.label);
        m_metric = addChoice("metric", "Metric", labels);
        addFigure("headMap", 0, 3, [this](const Scene& scene) { return headMapFigure(scene, chosenMetric()); });
        addFigure("klByPosition", 0, 2, klFigure);
    }

protected:
    QString footnote(const Scene& scene) const override {
        const QString samples = QString(" The sample is %1 positions a window.").arg(scene.run->start.attentionSamples);
        return toQString(chosenMetric().description) + (m_metric->currentIndex() == 0 ? samples : "") +
               " Beside a row: its heads pooled. A skipped layer is blank. KL: the mean, and for the selected format a "
               "band up to the largest.";
    }

private:
    const HeadMetric& chosenMetric() const { return headMetrics()[m_metric->currentIndex()]; }

    QComboBox* m_metric;
};

class FaultsView : public View {
public:
    explicit FaultsView(Selection& selection)
        : View("Faults", "How many values each format clips, flushes to zero, or turns into NaN or infinity.",
               selection) {
        addFigure("faults", 0, 1, faultsFigure);
    }

protected:
    QString footnote(const Scene& scene) const override {
        constexpr int mostWarnings = 4;
        QStringList lines{
            "Counted as each format stored its own K and V; narrow integers always round some to zero. The Error view "
            "maps them by layer and head."};
        if (const std::string zeros = zeroHeadsText(scene.run->results); !zeros.empty()) lines << toQString(zeros);
        for (const LaneSummary& lane : scene.run->lanes) {
            const std::string warning = warningText(lane, scene.run->start);
            if (!warning.empty()) lines << toQString(warning);
        }
        if (lines.size() > mostWarnings + 1) {
            lines.resize(mostWarnings);
            lines << "Hover over a row for those of other formats.";
        }
        return lines.join('\n');
    }
};

class MemoryView : public View {
public:
    explicit MemoryView(Selection& selection)
        : View("Memory", "The bytes that each format's pool allocates, and what fills them.", selection) {
        addFigure("pool", 0, 3, poolFigure);
        addFigure("bytesPerToken", 1, 3, bytesPerTokenFigure);
        addTallFigure("growth", 2, growthFigure);
    }

protected:
    QString footnote(const Scene& scene) const override {
        return QString(
                   "Bytes that the pools allocated, in pages of %1 tokens unless a format has its own, and the pages "
                   "of tokens that stay unquantized. A pool holds one window; an unpaged format takes all of it at "
                   "once. Formats of one size share a line.")
            .arg(scene.run->start.pageTokens);
    }
};

class KernelsView : public View {
public:
    explicit KernelsView(Selection& selection)
        : View("Kernels", "How fast each format's kernels run, against the device's measured ceiling.", selection) {
        QStringList labels;
        for (const KernelKind& each : kernelKinds()) labels << each.label;
        m_kind = addChoice("kernel", "Kernel", labels);
        addFigure("kernelTime", 0, 3, [this](const Scene& scene) { return kernelTimeFigure(scene, kind()); });
        addFigure("kernelRate", 1, 3, [this](const Scene& scene) { return kernelRateFigure(scene, kind()); });
        addTallFigure("kernelWindows", 2, [this](const Scene& scene) { return kernelWindowsFigure(scene, kind()); });
    }

protected:
    QString footnote(const Scene& scene) const override {
        return QString("In a call, %1 in one layer. ").arg(kind().about) + kernelConditions(*scene.run);
    }

private:
    const KernelKind& kind() const { return kernelKinds()[m_kind->currentIndex()]; }

    QComboBox* m_kind;
};

}  // namespace

std::vector<View*> makeViews(Selection& selection) {
    return {new Overview(selection),   new ScalesView(selection), new ErrorView(selection),
            new FaultsView(selection), new MemoryView(selection), new KernelsView(selection)};
}

}  // namespace kvscope
