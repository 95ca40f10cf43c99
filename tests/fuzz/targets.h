#ifndef REGATTA_TESTS_FUZZ_TARGETS_H_
#define REGATTA_TESTS_FUZZ_TARGETS_H_

#include <map>
#include <string>

#include "tests/fuzz/target.h"

namespace regatta::fuzz {

inline std::map<std::string, Target> TargetsByName() {
  return {{"arrays", Arrays()},
          {"checkpoints", Checkpoints()},
          {"clusters", Clusters()},
          {"configs", Configs()},
          {"layouts", Layouts()},
          {"pickles", Pickles()},
          {"plans", Plans()},
          {"programs", Programs()},
          {"safetensors", SafetensorsFiles()},
          {"weights", Weights()}};
}

}  // namespace regatta::fuzz

#endif  // REGATTA_TESTS_FUZZ_TARGETS_H_
