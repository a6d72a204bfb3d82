#include "app/options/command_line.h"

#include <QProcess>
#include <QTest>

#include "app/options/compare_options.h"
#include "engine/records/worker_request.h"

using namespace kvscope;

namespace {

// What a real shell and the real options make of the line.
CompareRequest parsedBack(const std::string& line) {
    QProcess shell;
    shell.setEnvironment({"HOME=/home/some one"});
    shell.start("/bin/sh", {"-c", QString::fromStdString("printf '%s\\0' " + line)});
    shell.waitForFinished();
    const QByteArrayList words = shell.readAllStandardOutput().chopped(1).split('\0');
    std::vector<const char*> arguments;
    for (const QByteArray& word : words) arguments.push_back(word.constData());
    CompareRequest request;
    CLI::App app;
    addCompareOptions(*app.add_subcommand("compare"), request);
    app.parse(static_cast<int>(arguments.size()), arguments.data());
    return request;
}

}  // namespace

class CommandLineTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void leavesOutDefaults() {
        CompareRequest request;
        request.formats = {"k=q8_0,v=q4_0"};
        QCOMPARE(commandLineOf(request),
                 "kvscope-cli compare --model HuggingFaceTB/SmolLM2-135M-Instruct --format k=q8_0,v=q4_0");
    }

    void survivesAShell() {
        for (const char* path : {"my notes.txt", "it's", "$HOME `pwd` $(pwd)", "a;b|c&d>e", "*", "two\nlines", "--ctx",
                                 "é\\\"", "~x", "#1"}) {
            const CompareRequest request{path, path, "", {"q4_0+sinks=4", path}, "fp32",
                                         64,   3,    1,  {"cpu", "f32", 2, 32}};
            QCOMPARE(encodeWorkerRequest(parsedBack(commandLineOf(request))), encodeWorkerRequest(request));
        }
    }

    void letsTheShellFindTheHomeFolder() {
        CompareRequest request;
        request.tokensPath = "~/my ids.json";
        QCOMPARE(parsedBack(commandLineOf(request)).tokensPath, "/home/some one/my ids.json");
    }
};

QTEST_GUILESS_MAIN(CommandLineTest)
#include "command_line_test.moc"
