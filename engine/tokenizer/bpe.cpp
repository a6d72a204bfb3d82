#include "engine/tokenizer/bpe.h"

#include <algorithm>
#include <format>
#include <utility>

#include "engine/support/input_error.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

const Setting& requirePlainBpe(const Setting& model) {
    // The oldest files give no type, and are told by their merges.
    if (model["type"].isSet() ? model["type"].text() != "BPE" : !model["merges"].isSet()) {
        model.refuseAsUnimplemented(model["type"].isSet() ? "the type " + inQuotes(model["type"].text())
                                                          : "a type without merges");
    }
    if (model["dropout"].isSet() && model["dropout"].number() != 0) model["dropout"].refuseValue();
    for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
        if (model[affix].isSet() && !model[affix].text().empty()) model[affix].refuseValue();
    }
    return model;
}

[[noreturn]] void refuseUnknown(std::string_view character, std::string_view unknownText) {
    throw InputError(
        "The tokenizer has no token for the character {}, and its unk_token {} is not in its vocabulary. Repair "
        "tokenizer.json or take the character out of the text.",
        inQuotes(character), inQuotes(unknownText));
}

}  // namespace

BpeModel::BpeModel(const Setting& model)
    : m_vocabulary(requirePlainBpe(model)["vocab"]),
      m_merges(model, m_vocabulary),
      m_fusesUnknown(model["fuse_unk"].flag(false)),
      m_prefersWholeWords(model["ignore_merges"].flag(false)),
      m_followsLlamaCpp(model["as_llama_cpp"].flag(false)) {
    const bool fallsBackOnBytes = model["byte_fallback"].flag(false);
    for (size_t byte = 0; byte < m_byteTokens.size(); ++byte) {
        m_byteTokens[byte] = fallsBackOnBytes ? m_vocabulary.find(std::format("<0x{:02X}>", byte)) : noToken;
    }
    if (const Setting unknown = model["unk_token"]; unknown.isSet()) {
        m_unknownText = unknown.text();
        m_unknownToken = m_vocabulary.find(unknown.text());
    }
}

void BpeEncoder::encode(std::string_view word) {
    const bool triesWhole = m_model.m_prefersWholeWords ||
                            (m_model.m_followsLlamaCpp && word.find_first_not_of('\n') == std::string_view::npos);
    if (const int32_t whole = triesWhole ? m_model.m_vocabulary.find(word) : noToken; whole != noToken) {
        m_tokens.push_back(whole);
        return;
    }
    // As in the library, an unknown token waits for the next known character, so byte tokens can overtake it.
    bool unknownWaits = false;
    while (!word.empty()) {
        const std::string_view character = word.substr(0, firstCharacter(word).bytes);
        word.remove_prefix(character.size());
        if (const int32_t token = m_model.m_vocabulary.find(character); token != noToken) {
            if (std::exchange(unknownWaits, false)) push(m_model.m_unknownToken);
            push(token);
        } else if (pushBytes(character)) {
            continue;
        } else if (m_model.m_followsLlamaCpp) {
            mergeAndFlush();
        } else if (m_model.m_unknownText) {
            if (m_model.m_unknownToken == noToken) refuseUnknown(character, *m_model.m_unknownText);
            if (std::exchange(unknownWaits, true) && !m_model.m_fusesUnknown) push(m_model.m_unknownToken);
        }
    }
    if (unknownWaits) push(m_model.m_unknownToken);
    mergeAndFlush();
}

bool BpeEncoder::pushBytes(std::string_view character) {
    const auto tokenOf = [&](char byte) { return m_model.m_byteTokens[static_cast<unsigned char>(byte)]; };
    if (std::ranges::find(character, noToken, tokenOf) != character.end()) return false;
    for (const char byte : character) push(tokenOf(byte));
    return true;
}

void BpeEncoder::push(int32_t token) {
    if (!m_symbols.empty() && !m_model.m_merges.mayJoin(m_symbols.back().token, token)) mergeAndFlush();
    const auto position = static_cast<int32_t>(m_symbols.size());
    m_symbols.push_back({.token = token, .previous = position - 1, .next = nowhere});
    if (position == 0) return;
    m_symbols[position - 1].next = position;
    offerMerge(position - 1);
}

void BpeEncoder::offerMerge(int32_t position) {
    if (position == nowhere || m_symbols[position].next == nowhere) return;
    const Symbol& left = m_symbols[position];
    const MergeTable::Merge& merge = m_model.m_merges.find(left.token, m_symbols[left.next].token);
    if (merge.result == noToken) return;
    m_candidates.push_back({(uint64_t{merge.rank} << 32) | static_cast<uint32_t>(position), merge.result});
    std::push_heap(m_candidates.begin(), m_candidates.end());
}

void BpeEncoder::mergeAndFlush() {
    while (!m_candidates.empty()) {
        std::pop_heap(m_candidates.begin(), m_candidates.end());
        const Candidate best = m_candidates.back();
        m_candidates.pop_back();
        const auto position = static_cast<int32_t>(best.order & 0xFFFFFFFF);
        Symbol& left = m_symbols[position];
        if (left.token == noToken || left.next == nowhere) continue;
        Symbol& right = m_symbols[left.next];
        if (m_model.m_merges.find(left.token, right.token).result != best.result) continue;

        left.token = best.result;
        left.next = right.next;
        right.token = noToken;
        if (left.next != nowhere) m_symbols[left.next].previous = position;
        offerMerge(left.previous);
        offerMerge(position);
    }
    for (const Symbol& symbol : m_symbols) {
        if (symbol.token != noToken) m_tokens.push_back(symbol.token);
    }
    m_symbols.clear();
}

}  // namespace kvscope::tokenizer
