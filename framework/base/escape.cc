#include "framework/base/escape.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"

namespace regatta {
namespace {

// Joiners (U+200C and U+200D) stay, since several scripts spell with them.
constexpr std::pair<uint32_t, uint32_t> kEscaped[] = {
    {0x00, 0x1f},        // C0 controls
    {0x7f, 0x9f},        // Delete, and C1 controls
    {0x061c, 0x061c},    // Arabic letter mark
    {0x200b, 0x200b},    // Zero width space
    {0x200e, 0x200f},    // Direction marks
    {0x2028, 0x202e},    // Line separators, embeddings and overrides
    {0x2060, 0x206f},    // Invisible operators, and isolates
    {0xfeff, 0xfeff},    // Byte-order mark
    {0xfff9, 0xfffb},    // Annotations
    {0xe0000, 0xe007f},  // Tags
};

struct Character {
  uint32_t code;
  size_t bytes;
};

// The first of `text`, unless that is not well-formed UTF-8.
std::optional<Character> Decode(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return Character{lead, 1};
  if (bytes == 1 || bytes > std::min<size_t>(4, text.size())) {
    return std::nullopt;
  }
  uint32_t code = lead & (0x7f >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (next & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLeast[bytes - 2] || code > 0x10ffff || is_surrogate) {
    return std::nullopt;
  }
  return Character{code, bytes};
}

std::string Escape(std::string_view text, bool keeps_newlines) {
  std::string safe;
  while (!text.empty()) {
    const std::optional<Character> decoded = Decode(text);
    const auto [code, bytes] =
        decoded.value_or(Character{static_cast<uint8_t>(text[0]), 1});
    const auto has_it = [code](const auto& range) {
      return code >= range.first && code <= range.second;
    };
    if (decoded && (std::ranges::none_of(kEscaped, has_it) ||
                    (keeps_newlines && code == '\n'))) {
      safe += text.substr(0, bytes);
    } else if (bytes == 1) {
      absl::StrAppendFormat(&safe, "\\x%02x", code);
    } else if (code <= 0xffff) {
      absl::StrAppendFormat(&safe, "\\u%04x", code);
    } else {
      absl::StrAppendFormat(&safe, "\\U%08x", code);
    }
    text.remove_prefix(bytes);
  }
  return safe;
}

}  // namespace

std::string EscapeControls(std::string_view text) {
  return Escape(text, false);
}
std::string EscapeLines(std::string_view text) { return Escape(text, true); }

}  // namespace regatta
