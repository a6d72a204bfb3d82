#include "engine/tokenizer/tokenizer.h"

#include <rapidcheck.h>

#include <QTemporaryDir>
#include <QTest>
#include <nlohmann/json.hpp>

#include <format>

#include "engine/support/files.h"
#include "engine/support/input_error.h"
#include "engine/tokenizer/byte_alphabet.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/utf8.h"

using namespace kvscope;
using nlohmann::json;
using Ids = std::vector<int32_t>;

// Declared before the raw strings below, which moc cannot read past.
class TokenizerTest : public QObject {
    Q_OBJECT

    QTemporaryDir m_folder;

    std::filesystem::path saved(std::string_view contents) const {
        std::filesystem::path path = m_folder.filePath("saved file").toStdString();
        writeFile(path, contents);
        return path;
    }

    Tokenizer load(const json& file) const { return Tokenizer(saved(file.dump())); }

private Q_SLOTS:
    void decodingUndoesEncoding();
    void anyIdsDecodeToUtf8();
    void decodeKeepsSpecialTokensAndSkipsUnknownIds();
    void brokenCharactersDecodeToReplacementMarks();
    void metaspaceDecoderDropsOnlyTheSpaceThatWasPrepended();
    void startTokenComesFromThePostProcessor();
    void refusalsNameTheCause_data();
    void refusalsNameTheCause();
    void aDamagedFileWorksOrIsRefused();
    void aPatternThatNeverFinishesIsStopped();
    void textsAreReadWithoutByteOrderMarkAndCrlf();
    void otherEncodingsAreRefused();
};

namespace {

// In both tokenizers a byte's id is its value.
json byteLevelFile() {
    json file = json::parse(R"({
        "added_tokens": [{"id": 257, "content": "<end of text>", "special": true, "normalized": false,
                          "single_word": false, "lstrip": false, "rstrip": false}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": {"Ġa": 256}, "merges": [["Ġ", "a"]]}})");
    for (int byte = 0; byte < 256; ++byte) {
        file["model"]["vocab"][tokenizer::spellBytes(std::string(1, static_cast<char>(byte)))] = byte;
    }
    return file;
}

json sentencePieceFile() {
    json file = json::parse(R"({
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
        "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [256]}},
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
        "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": {"<s>": 256, "▁": 257, "a": 258, "▁a": 259},
            "merges": ["▁ a"]}})");
    for (int byte = 0; byte < 256; ++byte) file["model"]["vocab"][std::format("<0x{:02X}>", byte)] = byte;
    return file;
}

std::string textOf(const std::vector<uint32_t>& draws) {
    std::string text;
    for (const uint32_t draw : draws) {
        const char32_t code = draw % 2 == 0 ? draw / 2 % 0x80 : draw / 2 % 0x110000;
        const bool unusable = (code >= 0xD800 && code < 0xE000) || code == U'▁';
        tokenizer::appendCharacter(text, unusable ? U' ' : code);
    }
    return text;
}

QString refusalOf(const std::function<void()>& action) {
    try {
        action();
    } catch (const InputError& error) {
        return error.what();
    }
    return "no refusal";
}

}  // namespace

void TokenizerTest::decodingUndoesEncoding() {
    const Tokenizer byteLevel = load(byteLevelFile());
    const Tokenizer sentencePiece = load(sentencePieceFile());
    QVERIFY(rc::check([&](const std::vector<uint32_t>& draws) {
        const std::string text = textOf(draws);
        RC_ASSERT(byteLevel.decode(byteLevel.encode(text)) == text);
        RC_ASSERT(sentencePiece.decode(std::span<const int32_t>(sentencePiece.encode(text)).subspan(1)) == text);
    }));
}

void TokenizerTest::anyIdsDecodeToUtf8() {
    const Tokenizer byteLevel = load(byteLevelFile());
    const Tokenizer sentencePiece = load(sentencePieceFile());
    QVERIFY(rc::check([&] {
        const Ids ids = *rc::gen::container<Ids>(rc::gen::resize(100, rc::gen::inRange(-3, 265)));
        RC_ASSERT(QByteArray::fromStdString(byteLevel.decode(ids)).isValidUtf8());
        RC_ASSERT(QByteArray::fromStdString(sentencePiece.decode(ids)).isValidUtf8());
    }));
}

void TokenizerTest::decodeKeepsSpecialTokensAndSkipsUnknownIds() {
    QCOMPARE(load(byteLevelFile()).decode(Ids{'b', -1, 256, 999, 257}), "b a<end of text>");
}

void TokenizerTest::brokenCharactersDecodeToReplacementMarks() {
    QCOMPARE(load(byteLevelFile()).decode(Ids{0xF0, 0x9F, 0x99, 'a', 0xE0, 0x80, 0xE2, 0x82}), "�a���");
    QCOMPARE(load(sentencePieceFile()).decode(Ids{259, 0xC3, 0xA9, 259, 'b', 0xC3}), "aé a��");
}

void TokenizerTest::metaspaceDecoderDropsOnlyTheSpaceThatWasPrepended() {
    json file = sentencePieceFile();
    file["decoder"] = {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", "first"}};
    QCOMPARE(load(file).decode(Ids{259, 259}), "a a");
    file["decoder"]["prepend_scheme"] = "never";
    QCOMPARE(load(file).decode(Ids{259, 259}), " a a");
}

void TokenizerTest::startTokenComesFromThePostProcessor() {
    QCOMPARE(load(byteLevelFile()).startToken(), std::nullopt);
    QCOMPARE(load(sentencePieceFile()).startToken(), 256);
    QCOMPARE(load(sentencePieceFile()).encode("a a"), (Ids{256, 259, 259}));
}

void TokenizerTest::refusalsNameTheCause_data() {
    QTest::addColumn<QString>("patch");
    const auto row = [](const char* cause, const QString& patch) { QTest::newRow(cause) << patch; };
    const auto regexRow = [&](const char* cause, const QString& regex) {
        row(cause, R"({"normalizer": {"type": "Replace", "content": "", "pattern": {"Regex": ")" + regex + "\"}}}");
    };
    row("WordPiece", R"({"model": {"type": "WordPiece"}})");
    row("model.dropout", R"({"model": {"dropout": 0.1}})");
    row("model.end_of_word_suffix", R"({"model": {"end_of_word_suffix": "</w>"}})");
    row("Precompiled", R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}})");
    row("UnicodeScripts", R"({"pre_tokenizer": {"type": "UnicodeScripts"}})");
    row("Sideways", R"({"pre_tokenizer": {"type": "Punctuation", "behavior": "Sideways"}})");
    row("BertProcessing", R"({"post_processor": {"type": "BertProcessing"}})");
    row("CTC", R"({"decoder": {"type": "CTC"}})");
    row("truncation", R"({"truncation": {"max_length": 512}})");
    row("padding", R"({"padding": {"strategy": {"Fixed": 512}}})");
    regexRow("&&", "[a-z&&b]");
    regexRow("{1,3}+", "a{1,3}+");
    regexRow("(?m", "(?m:.)");
    regexRow(R"(\\h)", R"(\\h)");
    regexRow("missing closing parenthesis", "(a");
    row("its content must be an object", "[]");
    row("model is missing", R"({"model": null})");
    row("model.vocab.a must be a whole number", R"({"model": {"vocab": {"a": 4000000000}}})");
    row("gives the id 98 to both", R"({"model": {"vocab": {"a": 98}}})");
    row("not a pair", R"({"model": {"merges": ["a b c"]}})");
    row(R"(lacks "ab")", R"({"model": {"merges": ["a b"]}})");
    row("added_tokens[0].content must be a string", R"({"added_tokens": [{"content": 7}]})");
}

void TokenizerTest::refusalsNameTheCause() {
    QFETCH(const QString, patch);
    json file = byteLevelFile();
    file.merge_patch(json::parse(patch.toStdString()));
    const QString message = refusalOf([&] { load(file); });
    QVERIFY2(message.contains(QTest::currentDataTag()) && message.contains("saved file"), qPrintable(message));
}

// Any other exception, or a crash, fails the property.
void TokenizerTest::aDamagedFileWorksOrIsRefused() {
    const json values = json::parse(R"([null, -1, 0.5, 3, true, "", "a", "(", [], [[]], {}])");
    QVERIFY(rc::check([&](bool byteLevel) {
        json file = byteLevel ? byteLevelFile() : sentencePieceFile();
        json* place = &file;
        while (place->is_structured() && (place == &file || *rc::gen::weightedElement<bool>({{4, true}, {1, false}}))) {
            place = &*std::next(place->begin(), *rc::gen::resize(100, rc::gen::inRange<int>(0, std::ssize(*place))));
        }
        *place = values[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, values.size()))];
        const QString message = refusalOf([&] {
            const Tokenizer damaged = load(file);
            damaged.decode(damaged.encode(" a é<end of text>"));
        });
        RC_ASSERT(message == "no refusal" || message.contains("saved file"));
    }));
}

void TokenizerTest::aPatternThatNeverFinishesIsStopped() {
    json file = byteLevelFile();
    file["normalizer"] = {{"type", "Replace"}, {"content", ""}, {"pattern", {{"Regex", "(a|aa)+$"}}}};
    QVERIFY(refusalOf([&] { load(file).encode(std::string(100, 'a') + "!"); }).contains("too costly"));
}

void TokenizerTest::textsAreReadWithoutByteOrderMarkAndCrlf() {
    QCOMPARE(readUserText(saved("\xEF\xBB\xBFone\r\n\r\ntwo\rthrée\r")), "one\n\ntwo\rthrée\r");
    QCOMPARE(readUserText(saved("")), "");
}

void TokenizerTest::otherEncodingsAreRefused() {
    QVERIFY(refusalOf([&] { readUserText(saved("one\r\ncaf\xE9!")); }).contains("0xE9 at offset 8 (line 2)"));
    QVERIFY(refusalOf([&] { readUserText(saved("\xFF\xFEhi")); }).contains("UTF-16"));
    for (const char* bad : {"a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80", "a\xE2\x82", "a\x80"}) {
        QVERIFY(refusalOf([&] { requireUtf8(bad, "The prompt"); }).contains("offset 1"));
    }
}

QTEST_APPLESS_MAIN(TokenizerTest)
#include "tokenizer_test.moc"
