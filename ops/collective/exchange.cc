#include "ops/collective/exchange.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "framework/base/data_type.h"
#include "ops/collective/communicator.h"
#include "ops/collective/reduce.h"
#include "ops/collective/transport.h"

namespace regatta {
namespace {

// Each peer has a count for each direction, of collectives and of sends.
constexpr size_t kSequencesPerPeer = 4;

int Lag(Exchange::Round round) {
  return round == Exchange::Round::kSecond ? 1 : 0;
}

}  // namespace

void Exchange::Send(int peer, const std::byte* data, int64_t bytes,
                    Round round) {
  Add({{peer, true, const_cast<std::byte*>(data), bytes}, round});
}

void Exchange::Receive(int peer, std::byte* data, int64_t bytes, Round round) {
  Add({{peer, false, data, bytes}, round});
}

void Exchange::Reduce(const std::vector<int>& ranks, const std::byte* own,
                      std::byte* out, int64_t bytes, DataType dtype,
                      Reduction reduction) {
  own_ = own;
  out_ = out;
  reduced_bytes_ = bytes;
  dtype_ = dtype;
  reduction_ = reduction;
  const size_t slot_bytes = std::min(bytes, chunk_bytes_);
  scratch_.resize(std::max(scratch_.size(), slot_bytes * (ranks.size() - 1)));
  operands_.clear();
  std::byte* slot = scratch_.data();
  for (const int peer : ranks) {
    operands_.push_back(slot);
    if (peer == exchanger_.transport_.rank()) {
      own_index_ = static_cast<int>(operands_.size()) - 1;
    } else {
      Add({{peer, false, slot, bytes}, Round::kFirst, /*into_scratch=*/true});
      slot += slot_bytes;
    }
  }
}

void Exchange::Add(Transfer transfer) {
  Message& whole = transfer.whole;
  if (whole.bytes == 0) return;
  whole.sequence = exchanger_.NextSequence(whole, point_to_point_);
  whole.signature = MixSignature(signature_, whole.bytes);
  const int64_t chunks = (whole.bytes + chunk_bytes_ - 1) / chunk_bytes_;
  steps_ = std::max(steps_, chunks + Lag(transfer.round));
  transfers_.push_back(transfer);
}

void Exchange::Continue() {
  while (unfinished_ == 0 && !done_) {
    if (posted_steps_ > 0) ReduceStep();
    done_ = posted_steps_ == steps_;
    if (!done_) PostStep();
  }
}

void Exchange::PostStep() {
  for (const Transfer& transfer : transfers_) {
    const int64_t offset = (posted_steps_ - Lag(transfer.round)) * chunk_bytes_;
    if (offset < 0 || offset >= transfer.whole.bytes) continue;
    Message chunk = transfer.whole;
    chunk.bytes = std::min(chunk_bytes_, chunk.bytes - offset);
    if (!transfer.into_scratch) chunk.data += offset;
    ++unfinished_;
    exchanger_.transport_.Post(chunk, &unfinished_);
  }
  ++posted_steps_;
}

void Exchange::ReduceStep() {
  const int64_t offset = (posted_steps_ - 1) * chunk_bytes_;
  if (offset >= reduced_bytes_) return;
  operands_[own_index_] = own_ + offset;
  const int64_t bytes = std::min(chunk_bytes_, reduced_bytes_ - offset);
  ReduceArrays(operands_, bytes / SizeOf(dtype_), dtype_, reduction_,
               out_ + offset);
}

absl::Status Exchange::Wait() {
  while (!done_) exchanger_.Proceed(exchanger_.transport_.Block());
  exchanger_.unused_.push_back(this);
  return result_;
}

void Exchange::Abandon() {
  if (!done_) exchanger_.CancelUnfinished();
  exchanger_.unused_.push_back(this);
}

Exchanger::Exchanger(Transport& transport)
    : transport_(transport), sequences_(kSequencesPerPeer * transport.size()) {}

Exchange& Exchanger::New(uint64_t signature, int64_t chunk_bytes,
                         bool point_to_point) {
  if (unused_.empty()) {
    exchanges_.push_back(std::make_unique<Exchange>(*this));
    unused_.push_back(exchanges_.back().get());
  }
  Exchange& exchange = *unused_.back();
  unused_.pop_back();
  exchange.signature_ = signature;
  exchange.point_to_point_ = point_to_point;
  exchange.chunk_bytes_ = chunk_bytes;
  exchange.transfers_.clear();
  exchange.steps_ = 0;
  exchange.posted_steps_ = 0;
  exchange.unfinished_ = 0;
  exchange.reduced_bytes_ = 0;
  return exchange;
}

Pending Exchanger::Start(Exchange& exchange) {
  exchange.result_ = failure_;
  exchange.done_ = !failure_.ok();
  exchange.Continue();
  if (!exchange.done_) running_.push_back(&exchange);
  return Pending(&exchange);
}

void Exchanger::Advance() {
  if (!running_.empty()) Proceed(transport_.Poll());
}

absl::Status Exchanger::Finish(absl::Status status) {
  if (!running_.empty()) CancelUnfinished();
  status.Update(failure_);
  failure_ = absl::OkStatus();
  std::ranges::fill(sequences_, 0);
  return transport_.Finish(status);
}

uint16_t Exchanger::NextSequence(const Message& message, bool point_to_point) {
  const int kind = point_to_point ? 1 : 0;
  const int index = (message.outgoing ? 2 : 0) + kind;
  const uint16_t count = sequences_[kSequencesPerPeer * message.peer + index]++;
  return static_cast<uint16_t>(2 * count + kind);
}

void Exchanger::Proceed(const absl::Status& transport_status) {
  failure_ = transport_status;
  for (Exchange* exchange : running_) {
    exchange->result_ = failure_;
    exchange->done_ = !failure_.ok();
    exchange->Continue();
  }
  std::erase_if(running_, [](Exchange* exchange) { return exchange->done_; });
}

void Exchanger::CancelUnfinished() {
  transport_.Cancel();
  Proceed(absl::CancelledError("an operation was started and not waited for"));
}

}  // namespace regatta
