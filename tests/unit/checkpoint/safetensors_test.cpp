#include "engine/checkpoint/safetensors.h"

#include <rapidcheck.h>

#include <QTemporaryDir>
#include <QTest>
#include <fstream>

#include "engine/support/input_error.h"

using namespace kvscope;

class SafetensorsTest : public QObject {
    Q_OBJECT

    QTemporaryDir m_folder;
    std::filesystem::path m_path = m_folder.filePath("tensors.safetensors").toStdString();

    static std::string contentsOf(std::string_view header, std::string_view data) {
        const uint64_t length = header.size();
        return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(header).append(data);
    }

    // Returns the message of the refusal, or nothing if the file opens and all its tensors read as floats.
    std::string refusalOf(const std::string& contents) const {
        std::ofstream(m_path, std::ios::binary) << contents;
        try {
            SafetensorsFile file(m_path);
            for (const auto& [name, stored] : file.tensors()) {
                if (file.floats(name).bytes() != stored.bytes.size()) throw std::logic_error("a view of another size");
            }
            return {};
        } catch (const InputError& error) {
            return error.what();
        }
    }

private Q_SLOTS:
    void readsWhatWasWrittenAtAnyAlignment() {
        QVERIFY(rc::check([&](const std::vector<uint8_t>& before, const std::vector<uint32_t>& words) {
            writeSafetensors(m_path, {{"a", {"U8", {std::ssize(before)}, std::as_bytes(std::span(before))}},
                                      {"b", {"F32", {std::ssize(words), 1, 1}, std::as_bytes(std::span(words))}}});
            std::vector<SafetensorsFile> files;
            const HostTensor tensor = files.emplace_back(m_path).floats("b");
            files.reserve(2 * files.capacity());  // views outlive a move of their file
            RC_ASSERT(tensor.rows == std::ssize(words) && tensor.columns == 1);
            RC_ASSERT(reinterpret_cast<uintptr_t>(tensor.data) % sizeof(float) == 0U);
            RC_ASSERT(std::ranges::equal(std::span(tensor.data, tensor.bytes()), std::as_bytes(std::span(words))));
        }));
    }

    void namesTheFaultOfAHeader_data() {
        QTest::addColumn<QString>("header");
        QTest::addColumn<QString>("fault");
        const auto row = [](const char* name, const char* dtype, const char* shape, const char* offsets,
                            const char* fault) {
            QTest::newRow(name) << QString(R"({"a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]},
                                               "b": {"dtype": %1, "shape": %2, "data_offsets": %3}})")
                                       .arg(dtype, shape, offsets)
                                << fault;
        };
        const char* const f32 = R"("F32")";
        row("unknown type", R"("F33")", "[2]", "[4, 12]", "b has no known dtype");
        row("integers", R"("I32")", "[2]", "[4, 12]", "has the type I32");
        row("negative size", f32, "[-2, -1]", "[4, 12]", "b has no shape");
        row("fraction", f32, "[2.5]", "[4, 12]", "b has no shape");
        row("wrong size", f32, "[3]", "[4, 12]", "does not fit");
        row("size that wraps around", f32, "[4611686018427387906]", "[4, 12]", "does not fit");
        row("reversed", f32, "[2]", "[12, 4]", "data_offsets");
        row("one offset", f32, "[2]", "[4]", "data_offsets");
        row("past the end", f32, "[3]", "[4, 16]", "cut short");
        row("overlap", f32, "[3]", "[0, 12]", "overlap");
        row("gap", f32, "[1]", "[8, 12]", "4 bytes belong to no tensor");
        row("bytes left over", f32, "[1]", "[4, 8]", "4 bytes belong to no tensor");
        QTest::newRow("list") << "[]"
                              << "not a JSON object";
        QTest::newRow("entry is a number") << R"({"a": 1})"
                                           << "a has no known dtype";
    }

    void namesTheFaultOfAHeader() {
        QFETCH(QString, header);
        QFETCH(QString, fault);
        const std::string message = refusalOf(contentsOf(header.toStdString(), std::string(12, '\0')));
        QVERIFY2(message.find(fault.toStdString()) != std::string::npos, message.c_str());
    }

    void refusesEveryCutAndSurvivesChangedBytes() {
        const std::string whole =
            contentsOf(R"({"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}})",
                       std::string(12, '\0'));
        QCOMPARE(refusalOf(whole), "");
        for (size_t size = 0; size < whole.size(); ++size) {
            QVERIFY(refusalOf(whole.substr(0, size)).find("cut short") != std::string::npos);
        }
        for (size_t index = 0; index < whole.size(); ++index) {
            for (const char byte : {'\0', '9', '-', '"', '[', '\xff'}) {
                std::string changed = whole;
                changed[index] = byte;
                QVERIFY_THROWS_NO_EXCEPTION(refusalOf(changed));
            }
        }
    }
};

QTEST_APPLESS_MAIN(SafetensorsTest)
#include "safetensors_test.moc"
