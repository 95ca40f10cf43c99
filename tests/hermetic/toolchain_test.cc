#include <link.h>

#include <climits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

ElfW(Xword) DynamicEntry(ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = _DYNAMIC; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

TEST(ToolchainTest, CompilerAndHeadersAreThePinnedOnes) {
  EXPECT_EQ(__GNUC__, 14);
  EXPECT_EQ(_GLIBCXX_RELEASE, 14);
  EXPECT_EQ(__GLIBC_MINOR__, 28);
}

TEST(ToolchainTest, LibrariesAreSoughtRelativeToTheBinary) {
  ASSERT_NE(DynamicEntry(DT_RPATH), 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF holds addresses as integers.
  const auto* strings = reinterpret_cast<const char*>(DynamicEntry(DT_STRTAB));
  for (std::string_view folder :
       absl::StrSplit(strings + DynamicEntry(DT_RPATH), ':')) {
    EXPECT_TRUE(folder.starts_with("$ORIGIN/")) << folder;
  }
}

// Under the sanitizers, hash maps change their layout unless told not to.
TEST(ToolchainTest, HashMapsAgreeWithThePrebuiltAbseil) {
  absl::flat_hash_map<std::string, int> numbers;
  for (int i = 0; i < 1000; ++i) numbers[absl::StrCat(i)] = i;
  EXPECT_EQ(numbers.size(), 1000);
  EXPECT_EQ(numbers.at("617"), 617);
}

#ifdef __SANITIZE_ADDRESS__
TEST(SanitizerDeathTest, HeapOverflowIsFatal) {
  std::vector<int> numbers(4);
  EXPECT_DEATH(numbers[4] = 1, "heap-buffer-overflow");
}

TEST(SanitizerDeathTest, UndefinedBehaviourIsFatal) {
  int largest = INT_MAX;
  EXPECT_DEATH(++largest, "signed integer overflow");
}
#endif

}  // namespace
}  // namespace regatta
