#ifndef REGATTA_OPS_IMPORT_VAR_USES_H_
#define REGATTA_OPS_IMPORT_VAR_USES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "framework/block_desc.h"
#include "framework/io/model.h"
#include "framework/program_desc.h"

namespace regatta::ops::lowering {

// Until when each var is needed. Ops count from 1 in the order of the file,
// with a block's ops straight after the op that owns it.
class VarUses {
 public:
  VarUses(const Model& model, const ProgramDesc& program);

  // Whether anything reads `var` after op `number`, in a later iteration too.
  bool IsReadAfter(const std::string& var, int64_t number) const;

 private:
  struct Use {
    int64_t first_write = 0;
    int64_t last_read = 0;
  };
  struct Loop {
    int64_t start;
    std::vector<std::string> outer_reads = {};
  };

  void Visit(const ProgramDesc& program, const BlockDesc& block);

  int64_t count_ = 0;
  std::vector<Loop> loops_;  // The open ones, outermost first.
  absl::flat_hash_map<std::string, Use> uses_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_VAR_USES_H_
