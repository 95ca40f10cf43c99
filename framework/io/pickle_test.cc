#include "framework/io/pickle.h"

#include <string>
#include <utility>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using std::string_literals::operator""s;

// Each is {"w": {"t": True, "n": "x"}, "b": {"t": False}}.
TEST(PickleTest, ReadsEachWayThatPythonWritesIt) {
  const std::string pickles[] = {
      // Protocol 2.
      "\x80\2}q\0(X\1\0\0\0wq\1}q\2(X\1\0\0\0tq\3\x88X\1\0\0\0nq\4X\1\0\0\0xq\5"
      "uX\1\0\0\0bq\6}q\7h\3\x89su."s,
      // The same, by Python 2.
      "\x80\2}q\0(U\1wq\1}q\2(U\1tq\3\x88U\1nq\4U\1xq\5uU\1bq\6}q\7h\3\x89su."s,
      // Protocol 4.
      "\x80\4\x95\x25\0\0\0\0\0\0\0}\x94(\x8c\1w\x94}\x94("
      "\x8c\1t\x94\x88\x8c\1n"
      "\x94\x8c\1x\x94u\x8c\1b\x94}\x94h\3\x89su."s};
  for (const std::string& pickle : pickles) {
    ASSERT_OK_AND_ASSIGN(const PickledFlags flags, ParsePickledFlags(pickle));
    EXPECT_EQ(flags,
              PickledFlags({{"w", {{"t", true}}}, {"b", {{"t", false}}}}));
    for (size_t size = 0; size < pickle.size(); ++size) {
      EXPECT_TRUE(
          FailsWith(ParsePickledFlags(pickle.substr(0, size)), "truncated"));
    }
  }
}

TEST(PickleTest, RefusesAllButPlainData) {
  const std::pair<std::string, const char*> cases[] = {
      {"\x80\2cbuiltins\ndict\n)R.",
       "not a pickle of plain data (opcode 0x63)"},
      {"\x80\4\x8c\1a\x8c\1b\x93.", "opcode 0x93"},
      {"\x80\2\x88.", "not a dict of dicts"},
      {"\x80\2}U\1w\x88s.", "not a dict of dicts"},
      {"\x80\2}h\5.", "malformed"},
      {"\x80\2}(U\1wu.", "malformed"},
      {"\x80\2X\xff\xff\xff\xff.", "truncated"},
      {"\x80\2" + std::string(5000, '}'), "limit of 4096"},
      {"\x80\4}" + std::string(3'000'000, '\x94'), "limit of 2097152 opcodes"},
  };
  for (const auto& [pickle, cause] : cases) {
    EXPECT_TRUE(FailsWith(ParsePickledFlags(pickle), cause));
  }
}

}  // namespace
}  // namespace regatta
