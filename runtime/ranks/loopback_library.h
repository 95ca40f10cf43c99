#ifndef REGATTA_RUNTIME_RANKS_LOOPBACK_LIBRARY_H_
#define REGATTA_RUNTIME_RANKS_LOOPBACK_LIBRARY_H_

#include <string_view>

namespace regatta {

// The shared library built from loopback_preload.cc. It is held in the binary,
// so that there is no file to install or find.
std::string_view LoopbackLibrary();

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_LOOPBACK_LIBRARY_H_
