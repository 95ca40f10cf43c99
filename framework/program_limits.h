#ifndef REGATTA_FRAMEWORK_PROGRAM_LIMITS_H_
#define REGATTA_FRAMEWORK_PROGRAM_LIMITS_H_

// A program past any of these is refused. Real ones stay far below them.

#include <cstdint>

namespace regatta {

inline constexpr int64_t kMaxProgramBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxOps = 1'000'000;
inline constexpr int64_t kMaxVars = 4'000'000;
inline constexpr int kMaxBlocks = 65'536;
inline constexpr int kMaxBlockDepth = 32;
// Slots and attributes together.
inline constexpr int kMaxFieldsPerOp = 512;
// Of an op type, an input or a parameter in a PIR program.
inline constexpr int kMaxNameBytes = 1024;
// A PIR block takes six levels of JSON.
inline constexpr int kMaxJsonDepth = 256;

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_PROGRAM_LIMITS_H_
