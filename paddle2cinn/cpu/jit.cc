#include "paddle2cinn/cpu/jit.h"

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "llvm-c/Analysis.h"
#include "llvm-c/Core.h"
#include "llvm-c/Error.h"
#include "llvm-c/IRReader.h"
#include "llvm-c/LLJIT.h"
#include "llvm-c/Orc.h"
#include "llvm-c/Target.h"
#include "llvm-c/TargetMachine.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/Config/llvm-config.h"

namespace regatta::cinn {
namespace {

// Modules come vectorised and hoisted, so tidying up is all that they need.
constexpr char kPasses[] = "function(sroa,early-cse,dce)";

template <typename Ref>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, void (*)(Ref)>;

std::string TakeMessage(char* message) {
  const Owned<char*> owned(message, LLVMDisposeMessage);
  return message;
}

absl::Status Failure(std::string_view message) {
  return absl::InternalError(absl::StrCat("LLVM: ", message));
}

absl::Status ToStatus(LLVMErrorRef error) {
  if (error == nullptr) return absl::OkStatus();
  const Owned<char*> message(LLVMGetErrorMessage(error),
                             LLVMDisposeErrorMessage);
  return Failure(message.get());
}

LLVMMemoryBufferRef NewBuffer(std::string_view bytes) {
  return LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.data(), bytes.size(),
                                                   "kernel");
}

absl::StatusOr<Owned<LLVMModuleRef>> Parse(LLVMContextRef context,
                                           std::string_view text) {
  const Owned<LLVMMemoryBufferRef> buffer(NewBuffer(text),
                                          LLVMDisposeMemoryBuffer);
  LLVMModuleRef parsed = nullptr;
  char* message = nullptr;
  if (LLVMParseIRInContext2(context, buffer.get(), &parsed, &message) != 0) {
    return Failure(TakeMessage(message));
  }
  Owned<LLVMModuleRef> module(parsed, LLVMDisposeModule);
  const bool is_broken =
      LLVMVerifyModule(parsed, LLVMReturnStatusAction, &message) != 0;
  const std::string faults = TakeMessage(message);
  if (is_broken) return Failure(faults);
  return module;
}

}  // namespace

struct Jit::State {
  std::string triple;
  std::string target;
  Owned<LLVMTargetMachineRef> machine{nullptr, LLVMDisposeTargetMachine};
  Owned<LLVMOrcLLJITRef> orc{nullptr, [](LLVMOrcLLJITRef jit) {
                               ToStatus(LLVMOrcDisposeLLJIT(jit)).IgnoreError();
                             }};
};

Jit::Jit(std::shared_ptr<State> state) : state_(std::move(state)) {}

Jit::~Jit() = default;

const std::string& Jit::target() const { return state_->target; }

absl::StatusOr<std::unique_ptr<Jit>> Jit::Create() {
  static absl::once_flag once;
  absl::call_once(once, [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
  });
  auto state = std::make_shared<State>();
  LLVMOrcLLJITRef orc = nullptr;
  REGATTA_RETURN_IF_ERROR(ToStatus(LLVMOrcCreateLLJIT(&orc, nullptr)));
  state->orc.reset(orc);
  state->triple = LLVMOrcLLJITGetTripleString(orc);

  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(state->triple.c_str(), &target, &message) != 0) {
    return Failure(TakeMessage(message));
  }
  const std::string processor = TakeMessage(LLVMGetHostCPUName());
  const std::string features = TakeMessage(LLVMGetHostCPUFeatures());
  state->machine.reset(LLVMCreateTargetMachine(
      target, state->triple.c_str(), processor.c_str(), features.c_str(),
      LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall));
  state->target = absl::StrCat("LLVM " LLVM_VERSION_STRING " ", state->triple,
                               " ", processor, " ", features, " ", kPasses);
  return std::unique_ptr<Jit>(new Jit(std::move(state)));
}

absl::StatusOr<std::string> Jit::Compile(std::string_view module_text) {
  const Owned<LLVMContextRef> context(LLVMContextCreate(), LLVMContextDispose);
  REGATTA_ASSIGN_OR_RETURN(const Owned<LLVMModuleRef> module,
                           Parse(context.get(), module_text));
  LLVMSetTarget(module.get(), state_->triple.c_str());
  LLVMSetDataLayout(module.get(),
                    LLVMOrcLLJITGetDataLayoutStr(state_->orc.get()));
  const Owned<LLVMPassBuilderOptionsRef> options(LLVMCreatePassBuilderOptions(),
                                                 LLVMDisposePassBuilderOptions);
  REGATTA_RETURN_IF_ERROR(ToStatus(LLVMRunPasses(
      module.get(), kPasses, state_->machine.get(), options.get())));

  LLVMMemoryBufferRef emitted = nullptr;
  char* message = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(state_->machine.get(), module.get(),
                                          LLVMObjectFile, &message,
                                          &emitted) != 0) {
    return Failure(TakeMessage(message));
  }
  const Owned<LLVMMemoryBufferRef> object(emitted, LLVMDisposeMemoryBuffer);
  return std::string(LLVMGetBufferStart(emitted), LLVMGetBufferSize(emitted));
}

absl::StatusOr<std::shared_ptr<void>> Jit::Load(std::string_view object,
                                                const std::string& symbol) {
  LLVMOrcLLJITRef orc = state_->orc.get();
  LLVMOrcResourceTrackerRef tracker =
      LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(orc));
  const std::shared_ptr<void> owner(
      tracker, [state = state_](LLVMOrcResourceTrackerRef unused) {
        ToStatus(LLVMOrcResourceTrackerRemove(unused)).IgnoreError();
        LLVMOrcReleaseResourceTracker(unused);
      });
  REGATTA_RETURN_IF_ERROR(ToStatus(
      LLVMOrcLLJITAddObjectFileWithRT(orc, tracker, NewBuffer(object))));
  LLVMOrcExecutorAddress address = 0;
  REGATTA_RETURN_IF_ERROR(
      ToStatus(LLVMOrcLLJITLookup(orc, &address, symbol.c_str())));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return std::shared_ptr<void>(owner, reinterpret_cast<void*>(address));
}

}  // namespace regatta::cinn
