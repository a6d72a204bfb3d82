#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "engine/records/records.h"

// One record as uncompressed bytes. docs/run-files.md gives the layout.
namespace kvscope {

class MalformedRecord : public std::exception {};

std::string encodeRecord(const Record& record);

// None for a kind of record that a later release added. Throws MalformedRecord.
std::optional<Record> decodeRecord(std::string_view bytes);

}  // namespace kvscope
