#include "runtime/launch/loopback_library.h"

#include <string_view>

asm(".pushsection .rodata\n"
    "regatta_loopback_begin: .incbin \"" REGATTA_LOOPBACK_LIBRARY
    "\"\n"
    "regatta_loopback_end:\n"
    ".popsection");

#pragma GCC visibility push(hidden)
extern "C" const char regatta_loopback_begin[];
extern "C" const char regatta_loopback_end[];
#pragma GCC visibility pop

namespace regatta {

std::string_view LoopbackLibrary() {
  return {regatta_loopback_begin, regatta_loopback_end};
}

}  // namespace regatta
