#include "runtime/cuda/rank_gpu.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iterator>
#include <utility>

#include "absl/functional/bind_front.h"
#include "absl/strings/str_cat.h"
#include "framework/base/format.h"
#include "framework/base/status_macros.h"
#include "ops/collective/gpu/nccl_communicator.h"
#include "ops/collective/gpu/staged_communicator.h"
#include "runtime/cuda/task.h"

namespace regatta::cuda {
namespace {

constexpr int64_t kErrorFlags = 1024;
constexpr int64_t kFlagBytes = sizeof(int32_t);

}  // namespace

RankGpu::RankGpu(Communicator& host, Seat seat, OpenedGpu opened)
    : host_(host),
      seat_(std::move(seat)),
      opened_(std::move(opened)),
      communicating_on_(StreamAt(kMainStream)),
      mover_(driver(), context(), communicating_on_) {}

// Ending NCCL's communicators would cut short what the other ranks wait for.
RankGpu::~RankGpu() {
  for (const OwnedStream& stream : streams_) {
    Watch([&] { return driver().Synchronize(stream.get()); }).IgnoreError();
  }
}

absl::Status RankGpu::Connect(Nccl& nccl, double timeout_seconds) {
  REGATTA_ASSIGN_OR_RETURN(error_flags_,
                           driver().Allocate(kErrorFlags * kFlagBytes));
  REGATTA_RETURN_IF_ERROR(ClearErrorFlags());
  GpuAccess access{driver(), communicating_on_, mover_,
                   absl::bind_front(&GpuMover::ReduceRows, &mover_)};
  if (host_.size() > 1 && !seat_.is_any_shared) {
    watchdog_ = std::make_unique<Watchdog>(host_.rank(), timeout_seconds);
    REGATTA_ASSIGN_OR_RETURN(
        world_, NewNcclCommunicator(host_, nccl, *watchdog_, std::move(access),
                                    StreamAt(kCollectiveStream)));
    return absl::OkStatus();
  }
  if (seat_.is_any_shared && host_.rank() == 0) {
    std::fprintf(stderr,
                 "%s: warning: there are more ranks than GPUs, so the %d ranks "
                 "communicate through the host's memory and MPI, which is much "
                 "slower than NCCL\n",
                 program_invocation_short_name, host_.size());
  }
  world_ = NewStagedCommunicator(host_, std::move(access));
  return absl::OkStatus();
}

Stream RankGpu::StreamAt(int index) {
  while (std::ssize(streams_) <= index) {
    streams_.push_back(
        driver().NewStream(/*urgent=*/streams_.size() == kCollectiveStream));
  }
  return streams_[index].get();
}

absl::Status RankGpu::CommunicateOn(Stream stream,
                                    absl::FunctionRef<absl::Status()> body) {
  const Stream before = std::exchange(communicating_on_, stream);
  absl::Status status = body();
  communicating_on_ = before;
  return status;
}

absl::Status RankGpu::Watch(absl::FunctionRef<absl::Status()> body) {
  return watchdog_ == nullptr ? body() : watchdog_->Watch(body);
}

absl::Status RankGpu::Upload(const void* host, std::byte* device,
                             int64_t bytes) {
  return Watch([&] {
    driver().Upload(host, device, bytes, StreamAt(kMainStream));
    return driver().Synchronize(StreamAt(kMainStream));
  });
}

absl::Status RankGpu::Download(const std::byte* device, void* host,
                               int64_t bytes) {
  std::vector<int32_t> flags(error_messages_.size());
  REGATTA_RETURN_IF_ERROR(Watch([&] {
    const Stream main = StreamAt(kMainStream);
    driver().Download(device, host, bytes, main);
    driver().Download(error_flags_.get(), flags.data(),
                      std::ssize(flags) * kFlagBytes, main);
    return driver().Synchronize(main);
  }));
  const auto raised = std::ranges::find(flags, 1);
  if (raised == flags.end()) return absl::OkStatus();
  REGATTA_RETURN_IF_ERROR(ClearErrorFlags());
  return absl::InvalidArgumentError(error_messages_[raised - flags.begin()]);
}

absl::Status RankGpu::ClearErrorFlags() {
  const std::vector<int32_t> zeros(kErrorFlags);
  return Upload(zeros.data(), error_flags_.get(), kErrorFlags * kFlagBytes);
}

int32_t* RankGpu::ErrorFlagFor(const std::string& message) {
  int64_t index =
      std::ranges::find(error_messages_, message) - error_messages_.begin();
  if (index >= kErrorFlags - 1) {
    index = kErrorFlags - 1;
    error_messages_.resize(kErrorFlags, "an op was given a value out of range");
  } else if (index == std::ssize(error_messages_)) {
    error_messages_.push_back(message);
  }
  return reinterpret_cast<int32_t*>(error_flags_.get()) + index;
}

absl::StatusOr<Memory> RankGpu::Allocate(int64_t bytes) {
  absl::StatusOr<Memory> memory = driver().Allocate(bytes);
  if (!absl::IsResourceExhausted(memory.status())) return memory;
  return absl::ResourceExhaustedError(absl::StrCat(
      "too little GPU memory: cannot allocate ", FormatBytes(bytes),
      ", as the ", info().name, " has ", FormatBytes(driver().FreeBytes()),
      " free of ", FormatBytes(info().total_bytes)));
}

absl::Status RankGpu::ReserveArena(int64_t bytes) {
  if (arena_ != nullptr && bytes <= arena_bytes_) return absl::OkStatus();
  REGATTA_RETURN_IF_ERROR(Finish());
  arena_ = nullptr;
  absl::StatusOr<Memory> larger = Allocate(bytes);
  if (!larger.ok()) {
    // The programs that were loaded before still need theirs.
    arena_ = driver().Allocate(arena_bytes_).value_or(nullptr);
    return larger.status();
  }
  arena_ = *std::move(larger);
  arena_bytes_ = bytes;
  return absl::OkStatus();
}

}  // namespace regatta::cuda
