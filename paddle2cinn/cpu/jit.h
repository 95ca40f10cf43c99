#ifndef REGATTA_PADDLE2CINN_CPU_JIT_H_
#define REGATTA_PADDLE2CINN_CPU_JIT_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace regatta::cinn {

// LLVM, for this processor. One thread at a time may call a Jit.
class Jit {
 public:
  static absl::StatusOr<std::unique_ptr<Jit>> Create();
  Jit(const Jit&) = delete;
  Jit& operator=(const Jit&) = delete;
  ~Jit();

  // All that object code depends on besides its module: LLVM's version, the
  // processor with its features, and the passes.
  const std::string& target() const;

  // From the text of a module to an object file.
  absl::StatusOr<std::string> Compile(std::string_view module_text);

  // Links an object file, and returns the address of its one symbol, which no
  // other loaded file has. The code is unloaded with the last copy of the
  // pointer, which may outlive the Jit.
  absl::StatusOr<std::shared_ptr<void>> Load(std::string_view object,
                                             const std::string& symbol);

 private:
  struct State;
  explicit Jit(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_CPU_JIT_H_
