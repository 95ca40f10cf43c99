#ifndef REGATTA_RUNTIME_SESSION_MESSAGE_H_
#define REGATTA_RUNTIME_SESSION_MESSAGE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "runtime/session/call.pb.h"

namespace regatta {

// A request or response, with the tensors that go with it.
struct CallMessage {
  call::Envelope envelope;
  std::vector<Tensor> tensors;
};

std::string EncodeMessage(call::Envelope envelope,
                          absl::Span<const Tensor> tensors);

// The tensors are views of `bytes`, which `owner` or else the caller keeps.
absl::StatusOr<CallMessage> DecodeMessage(
    std::string_view bytes, const std::shared_ptr<const void>& owner = nullptr);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_MESSAGE_H_
