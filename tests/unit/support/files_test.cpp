#include "engine/support/files.h"

#include <QRegularExpression>
#include <QTemporaryDir>
#include <QTest>

#include "engine/support/json_file.h"
#include "tests/unit/refusal.h"

using namespace kvscope;
namespace fs = std::filesystem;

class FilesTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() {
        m_folder = fs::path(m_room.path().toStdString()) / QTest::currentTestFunction() / "déjà vu";
        fs::create_directories(m_folder);
    }

    void replacesAFileThroughItsLinkAndKeepsItsPermissions() {
        writeFile(m_folder / "real", "earlier");
        fs::permissions(m_folder / "real", fs::perms::owner_read | fs::perms::owner_write);
        fs::create_symlink("real", m_folder / "link");
        writeFile(m_folder / "link", "later");
        QCOMPARE(readTextFile(m_folder / "real", 100), "later");
        QCOMPARE(fs::status(m_folder / "real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
        QCOMPARE(std::distance(fs::directory_iterator(m_folder), {}), 2);
    }

    void refusesOutputsThatWouldLoseSomething() {
        const fs::path text = m_folder / "text";
        const fs::path out = m_folder / "out";
        writeFile(text, "words");
        QVERIFY(refusalOf([&] { requireOutputs({out, ""}, {text, ""}); }).isEmpty());
        QVERIFY(refusalOf([&] { requireOutputs({m_folder / "." / "text"}, {text}); }).contains("twice"));
        QVERIFY(refusalOf([&] { requireOutputs({out, out}, {}); }).contains("twice"));
        QVERIFY(refusalOf([&] { requireOutputs({m_folder}, {}); }).contains("folder"));
        QVERIFY(refusalOf([&] { requireOutputs({m_folder / "absent" / "out"}, {}); }).contains("No such file"));
        QVERIFY(!fs::exists(out));
    }

    void writesThroughALinkWhoseTargetIsYetToBeMade() {
        fs::create_symlink("new", m_folder / "link");
        writeFile(m_folder / "link", "words");
        QCOMPARE(readTextFile(m_folder / "new", 100), "words");
    }

    void namesTheBlobBehindADamagedFileOfTheHubCache() {
        const fs::path blob = m_folder / "models--a--b" / "blobs" / "0123";
        fs::create_directories(blob.parent_path());
        writeFile(blob, "[1,");
        fs::create_symlink(blob, m_folder / "link");
        QVERIFY(
            refusalOf([&] { readJsonFile(m_folder / "link"); }).contains(QRegularExpression("Delete .*blobs/0123 ")));
        QVERIFY(refusalOf([&] { requireOutputs({blob}, {}); }).contains("file of a model"));
    }

    void readsJsonAsEditorsSaveIt() {
        writeFile(m_folder / "ids", "\xEF\xBB\xBF[1,\r\n\r\n2]");
        QCOMPARE(readJsonFile(m_folder / "ids").dump(), "[1,2]");
    }

    void refusesInputPastItsLimits() {
        writeFile(m_folder / "long", std::string(101, 'x'));
        QVERIFY(refusalOf([&] { readTextFile(m_folder / "long", 100); }).contains("limit"));
        QVERIFY(!refusalOf([] { parseJson(std::string(100000, '[') + std::string(100000, ']'), "deep"); }).isEmpty());
    }

private:
    QTemporaryDir m_room;
    fs::path m_folder;
};

QTEST_APPLESS_MAIN(FilesTest)
#include "files_test.moc"
