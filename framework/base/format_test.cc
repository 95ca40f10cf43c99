#include "framework/base/format.h"

#include <cstdint>
#include <utility>

#include "framework/base/escape.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

TEST(FormatTest, ParsesSizesAsPeopleWriteThem) {
  const std::pair<const char*, int64_t> cases[] = {
      {"16GiB", int64_t{16} << 30}, {" 1.5 gb ", 1'500'000'000},
      {"80G", int64_t{80} << 30},   {"512Mi", 512 << 20},
      {"2e9", 2'000'000'000},       {"7B", 7}};
  for (const auto& [text, bytes] : cases)
    EXPECT_EQ(ParseBytes(text).value_or(0), bytes) << text;
  for (const char* text :
       {"", "GiB", "0", "-1GB", "nan", "inf", "1e30", "3 apples"}) {
    EXPECT_FALSE(ParseBytes(text).ok()) << text;
  }
}

TEST(FormatTest, EscapesWhatATerminalWouldObey) {
  const std::pair<const char*, const char*> cases[] = {
      {"a\nb\r\x1b[2J\x7f", R"(a\x0ab\x0d\x1b[2J\x7f)"},
      {"\xc2\x9b\xe2\x80\xae\xe2\x80\xac\xf3\xa0\x81\x81",
       R"(\u009b\u202e\u202c\U000e0041)"},
      // Not UTF-8: a bare C1, an overlong newline, a surrogate, and a stump.
      {"\x9b\xc0\x8a\xed\xa0\x80\xe2\x80",
       R"(\x9b\xc0\x8a\xed\xa0\x80\xe2\x80)"},
      {"模型/é ‛x😀", "模型/é ‛x😀"}};
  for (const auto& [text, shown] : cases)
    EXPECT_EQ(EscapeControls(text), shown);
  EXPECT_EQ(EscapeLines("a\n\tb"), "a\n\\x09b");
  EXPECT_EQ(FormatTable({{"a\n", "b"}, {"c", "d"}}),
            "  a\\x0a  b\n  c      d\n");
}

}  // namespace
}  // namespace regatta
