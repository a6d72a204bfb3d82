#include "engine/format/format.h"

#include <QTest>

#include "tests/unit/refusal.h"

using namespace kvscope;

class FormatTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void takesTheEnginesBytes_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<int>("bytes");
        // For one token of a head of 128: four of ggml's blocks, or vLLM's codes and one f32 scale.
        for (const auto& [name, bytes] : {std::pair{"fp32", 512},
                                          {"bf16", 256},
                                          {"fp8_e5m2", 128},
                                          {"int8_per_token_head", 132},
                                          {"q8_0", 4 * 34},
                                          {"q5_0", 4 * 22},
                                          {"q5_1", 4 * 24},
                                          {"q4_0", 4 * 18},
                                          {"q4_1", 4 * 20}}) {
            QTest::newRow(name) << QString(name) << bytes;
        }
    }

    void takesTheEnginesBytes() {
        QFETCH(QString, name);
        QFETCH(int, bytes);
        const Format format = parseFormat(name.toStdString());
        QCOMPARE(layoutOf(format, 3, 128, 32).pageBytes(), size_t{sideCount} * 3 * 32 * bytes);
        QCOMPARE(bitsPerValue(format.sides[Keys], 128), bytes * 8.0 / 128);
    }

    void setsKeysAndValuesApart() {
        for (const char* typed : {"k=q8_0,v=q4_0", "V=Q4_0, K=q8_0"}) {
            const Format format = parseFormat(typed);
            QCOMPARE(format.name, typed);
            QVERIFY(format.sides[Keys] == parseFormat("q8_0").sides[Keys]);
            QVERIFY(format.sides[Values] == parseFormat("q4_0").sides[Values]);
        }
    }

    void suggestsTheNearestName() {
        QVERIFY(refusalOf([] { parseFormat("q8"); }).contains("'q8_0'"));
        QVERIFY(refusalOf([] { parseFormat("k=bf16,v=fp8e4m3"); }).contains("'fp8_e4m3'"));
    }

    void refusesWhatItCannotRead() {
        for (const char* typed : {"", "k=q8_0", "q8_0,q4_0", "k=q8_0,k=q4_0", "k=q8_0,v=q4_0,v=bf16"}) {
            QVERIFY2(!refusalOf([&] { parseFormat(typed); }).isEmpty(), typed);
        }
    }

    void namesTheFormatsThatFitAHead() {
        const QString message = refusalOf([] { layoutOf(parseFormat("q4_0"), 1, 80, 16); });
        QVERIFY2(message.contains("80") && message.contains("int8_per_token_head") && !message.contains("q8_0"),
                 qPrintable(message));
    }
};

QTEST_APPLESS_MAIN(FormatTest)
#include "format_test.moc"
