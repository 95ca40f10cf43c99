#ifndef REGATTA_RUNTIME_RANKS_DUMP_H_
#define REGATTA_RUNTIME_RANKS_DUMP_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "ir/core/function.h"
#include "ir/passes/pass_manager.h"

namespace regatta {

// Writes a function after each pass to numbered files in a folder, as text and
// for Graphviz. With no folder it does nothing.
class PassDump {
 public:
  PassDump(std::string folder, std::string prefix);

  // Null if there is no folder. This must outlive it.
  ir::PassObserver Observer();

  // Writes PREFIX-NAME.txt, after at least one pass.
  void Add(std::string_view name, std::string_view text);

  // The first failure to write.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status Write(std::string_view pass, const ir::Function& function);

  std::string folder_;
  std::string prefix_;
  int passes_ = 0;
  absl::Status status_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_DUMP_H_
