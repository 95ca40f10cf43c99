// The headers that most tests include; see library.h.
#ifndef REGATTA_TOOLS_PRECOMPILED_TEST_H_
#define REGATTA_TOOLS_PRECOMPILED_TEST_H_

#include "gtest/gtest.h"
#include "tools/precompiled/library.h"

#endif  // REGATTA_TOOLS_PRECOMPILED_TEST_H_
