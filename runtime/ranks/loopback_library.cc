#include "runtime/ranks/loopback_library.h"

#include <string_view>

#define REGATTA_QUOTE_TOKENS(tokens) #tokens
#define REGATTA_QUOTE(macro) REGATTA_QUOTE_TOKENS(macro)

// clang-format off
asm(".pushsection .rodata\n"
    "regatta_loopback_begin:\n"
    ".incbin \"" REGATTA_QUOTE(REGATTA_LOOPBACK_LIBRARY) "\"\n"
    "regatta_loopback_end:\n"
    ".popsection");
// clang-format on

#pragma GCC visibility push(hidden)
extern "C" const char regatta_loopback_begin[];
extern "C" const char regatta_loopback_end[];
#pragma GCC visibility pop

namespace regatta {

std::string_view LoopbackLibrary() {
  return {regatta_loopback_begin, regatta_loopback_end};
}

}  // namespace regatta
