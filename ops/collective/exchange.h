#ifndef REGATTA_OPS_COLLECTIVE_EXCHANGE_H_
#define REGATTA_OPS_COLLECTIVE_EXCHANGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "framework/base/data_type.h"
#include "ops/collective/communicator.h"
#include "ops/collective/transport.h"

namespace regatta {

class Exchanger;

// One rank's part in one operation: transfers to and from other ranks, and
// perhaps a reduction. It runs in steps. Each moves the next chunk of every
// transfer, which bounds the size of messages and of scratch memory.
class Exchange final : public Pending::Operation {
 public:
  enum class Round : uint8_t {
    kFirst,
    kSecond,  // A step behind, to pass on what the first round produced.
  };

  explicit Exchange(Exchanger& exchanger) : exchanger_(exchanger) {}

  // Peers are world ranks. Empty transfers are left out.
  void Send(int peer, const std::byte* data, int64_t bytes,
            Round round = Round::kFirst);
  void Receive(int peer, std::byte* data, int64_t bytes,
               Round round = Round::kFirst);

  // In the first round, reduces `bytes` from each of `ranks`, in that order,
  // into `out`. This rank is among them, and gives `own`.
  void Reduce(const std::vector<int>& ranks, const std::byte* own,
              std::byte* out, int64_t bytes, DataType dtype,
              Reduction reduction);

  absl::Status Wait() override;
  void Abandon() override;

 private:
  friend class Exchanger;

  struct Transfer {
    Message whole;
    Round round = Round::kFirst;
    bool into_scratch = false;
  };

  void Add(Transfer transfer);

  // Runs steps for as long as their messages have finished.
  void Continue();
  void PostStep();
  void ReduceStep();

  Exchanger& exchanger_;
  uint64_t signature_ = 0;
  bool point_to_point_ = false;
  int64_t chunk_bytes_ = 0;
  std::vector<Transfer> transfers_;

  int64_t steps_ = 0;
  int64_t posted_steps_ = 0;
  int unfinished_ = 0;
  bool done_ = false;
  absl::Status result_;

  std::vector<std::byte> scratch_;  // A chunk from each other rank.
  std::vector<const std::byte*> operands_;
  int own_index_ = 0;
  const std::byte* own_ = nullptr;
  std::byte* out_ = nullptr;
  int64_t reduced_bytes_ = 0;
  DataType dtype_ = DataType::kFloat32;
  Reduction reduction_ = Reduction::kSum;
};

// Runs all of one rank's exchanges together, so that ranks may wait for them in
// different orders, and reuses their memory.
class Exchanger {
 public:
  explicit Exchanger(Transport& transport);

  Transport& transport() { return transport_; }

  // An empty exchange, to be filled and then started. Its peers' exchanges have
  // the same signature and chunk size.
  Exchange& New(uint64_t signature, int64_t chunk_bytes, bool point_to_point);
  Pending Start(Exchange& exchange);

  void Advance();

  // Transport::Finish, after which the next call starts afresh.
  absl::Status Finish(absl::Status status);

 private:
  friend class Exchange;

  uint16_t NextSequence(const Message& message, bool point_to_point);

  // Acts on the result of a Poll or Block.
  void Proceed(const absl::Status& transport_status);
  void CancelUnfinished();

  Transport& transport_;
  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::vector<Exchange*> running_;
  std::vector<Exchange*> unused_;
  std::vector<uint16_t> sequences_;
  absl::Status failure_;
};

// A hash that, unlike abseil's, is the same in every process.
constexpr uint64_t MixSignature(uint64_t signature, uint64_t value) {
  const uint64_t mixed = (signature + value + 1) * 0x9e3779b97f4a7c15;
  return mixed ^ (mixed >> 29);
}

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_EXCHANGE_H_
