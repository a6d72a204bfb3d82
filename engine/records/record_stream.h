#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/records/records.h"

// Records as bytes: a header, then one checksummed frame a record. A worker's output and a .kvs file are both this.
namespace kvscope {

std::string streamHeader();
std::string encodeFrame(const Record& record);

// Takes a stream in pieces of any size.
class RecordDecoder {
public:
    void feed(std::string_view bytes);

    // The next record, once its frame is whole. Throws InputError, telling apart bytes that are not a run, a run of a
    // newer version and a damaged frame.
    std::optional<Record> next();
};

}  // namespace kvscope
