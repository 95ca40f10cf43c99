#include "ops/collective/world.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "ops/collective/communicator.h"
#include "ops/collective/exchange.h"
#include "ops/collective/transport.h"

namespace regatta {
namespace {

using Sizes = absl::Span<const int64_t>;
using Round = Exchange::Round;

constexpr int64_t kDefaultChunkBytes = int64_t{4} << 20;
constexpr int64_t kWidestElement = 8;

enum class Kind : uint8_t {
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kSend,
  kBroadcast,
  kBarrier,
};

const std::byte* Bytes(const void* data) {
  return static_cast<const std::byte*>(data);
}
std::byte* Bytes(void* data) { return static_cast<std::byte*>(data); }

void Copy(const std::byte* from, std::byte* to, int64_t bytes) {
  if (from != to && bytes > 0) std::memcpy(to, from, bytes);
}

// Where part `index` starts when `count` things are split into `parts`.
int64_t PartStart(int64_t count, int parts, int index) {
  return index * (count / parts) + std::min<int64_t>(index, count % parts);
}

int64_t SumBefore(Sizes sizes, int index) {
  return std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0});
}

std::vector<int> AllRanks(const Transport& transport) {
  std::vector<int> ranks(transport.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Pending Misuse(const char* what) {
  return Pending(
      absl::InternalError(absl::StrCat("a collective was given ", what)));
}

}  // namespace

class World::Members final : public Communicator {
 public:
  Members(World& world, std::vector<int> ranks, int rank)
      : world_(world), ranks_(std::move(ranks)), rank_(rank) {
    for (const int member : ranks_) {
      signature_ = MixSignature(signature_, member);
    }
    // Each rank starts with its neighbour, so that no rank is everyone's first.
    for (int step = 1; step < size(); ++step) {
      peers_.push_back((rank_ + step) % size());
    }
  }

  explicit Members(std::unique_ptr<World> world)
      : Members(*world, AllRanks(world->exchanger_.transport()),
                world->everyone_->rank()) {
    owned_world_ = std::move(world);
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(ranks_.size()); }

  absl::StatusOr<Communicator*> Group(
      absl::Span<const int> world_ranks) override {
    return world_.FindGroup(world_ranks);
  }

  Pending AllReduce(const void* in, void* out, int64_t count, DataType dtype,
                    Reduction reduction) override {
    if (count < 0) return Misuse("a negative size");
    if (!HasArithmetic(dtype)) return Misuse("a dtype that it cannot reduce");
    const int64_t width = SizeOf(dtype);
    if (size() == 1) {
      Copy(Bytes(in), Bytes(out), count * width);
      return {};
    }
    Exchange& exchange =
        NewReduction(Kind::kAllReduce, dtype, reduction, {count});
    if (IsSmall(count * width)) {
      // Every rank reduces everything, in the same order.
      exchange.Reduce(ranks_, Bytes(in), Bytes(out), count * width, dtype,
                      reduction);
      for (const int peer : peers_) {
        exchange.Send(ranks_[peer], Bytes(in), count * width);
      }
      return Start(exchange);
    }
    // Each rank reduces one block, and passes it on while it is in the cache.
    for (int i = 0; i <= size(); ++i) {
      starts_[i] = PartStart(count, size(), i) * width;
    }
    std::byte* reduced = Bytes(out) + starts_[rank_];
    AddReduceScatter(exchange, Bytes(in), reduced, dtype, reduction);
    AddAllGather(exchange, reduced, Bytes(out), Round::kSecond);
    return Start(exchange);
  }

  Pending ReduceScatter(const void* in, void* out, Sizes counts, DataType dtype,
                        Reduction reduction) override {
    if (!IsOneForEachRank(counts)) return Misuse("a wrong list of sizes");
    if (!HasArithmetic(dtype)) return Misuse("a dtype that it cannot reduce");
    SetBlocks(counts, SizeOf(dtype));
    if (size() == 1) {
      Copy(Bytes(in), Bytes(out), BlockBytes(0));
      return {};
    }
    Exchange& exchange =
        NewReduction(Kind::kReduceScatter, dtype, reduction, counts);
    AddReduceScatter(exchange, Bytes(in), Bytes(out), dtype, reduction);
    return Start(exchange);
  }

  Pending AllGather(const void* in, void* out, Sizes bytes) override {
    if (!IsOneForEachRank(bytes)) return Misuse("a wrong list of sizes");
    SetBlocks(bytes, 1);
    Exchange& exchange = New(Kind::kAllGather, bytes);
    AddAllGather(exchange, Bytes(in), Bytes(out), Round::kFirst);
    Pending pending = Start(exchange);
    Copy(Bytes(in), Bytes(out) + starts_[rank_], bytes[rank_]);
    return pending;
  }

  Pending AllToAll(const void* in, Sizes send_bytes, void* out,
                   Sizes receive_bytes) override {
    if (!IsOneForEachRank(send_bytes) || !IsOneForEachRank(receive_bytes) ||
        send_bytes[rank_] != receive_bytes[rank_]) {
      return Misuse("a wrong list of sizes");
    }
    Exchange& exchange = New(Kind::kAllToAll, {});
    SetBlocks(receive_bytes, 1);
    for (const int peer : peers_) {
      exchange.Receive(ranks_[peer], Bytes(out) + starts_[peer],
                       BlockBytes(peer));
    }
    SetBlocks(send_bytes, 1);
    for (const int peer : peers_) {
      exchange.Send(ranks_[peer], Bytes(in) + starts_[peer], BlockBytes(peer));
    }
    Pending pending = Start(exchange);
    Copy(Bytes(in) + starts_[rank_],
         Bytes(out) + SumBefore(receive_bytes, rank_), send_bytes[rank_]);
    return pending;
  }

  Pending Send(const void* data, int64_t bytes, int peer) override {
    if (bytes < 0) return Misuse("a negative size");
    if (!IsMember(peer) || peer == rank_) return Misuse("a wrong peer");
    Exchange& exchange = New(Kind::kSend, {});
    exchange.Send(ranks_[peer], Bytes(data), bytes);
    return Start(exchange);
  }

  Pending Receive(void* data, int64_t bytes, int peer) override {
    if (bytes < 0) return Misuse("a negative size");
    if (!IsMember(peer) || peer == rank_) return Misuse("a wrong peer");
    Exchange& exchange = New(Kind::kSend, {});
    exchange.Receive(ranks_[peer], Bytes(data), bytes);
    return Start(exchange);
  }

  Pending Broadcast(void* data, int64_t bytes, int root) override {
    if (bytes < 0) return Misuse("a negative size");
    if (!IsMember(root)) return Misuse("a wrong root");
    Exchange& exchange = New(Kind::kBroadcast, {root, bytes});
    if (size() > 2 && !IsSmall(bytes)) {
      AddRelayedBroadcast(exchange, Bytes(data), bytes, root);
    } else if (rank_ != root) {
      exchange.Receive(ranks_[root], Bytes(data), bytes);
    } else {
      for (const int peer : peers_) {
        exchange.Send(ranks_[peer], Bytes(data), bytes);
      }
    }
    return Start(exchange);
  }

  Pending Barrier() override {
    Exchange& exchange = New(Kind::kBarrier, {});
    for (const int peer : peers_) {
      exchange.Receive(ranks_[peer], &tokens_[peer], 1);
      exchange.Send(ranks_[peer], &tokens_[rank_], 1);
    }
    return Start(exchange);
  }

  void Advance() override { world_.exchanger_.Advance(); }

 private:
  bool IsMember(int rank) const { return rank >= 0 && rank < size(); }

  bool IsOneForEachRank(Sizes sizes) const {
    return sizes.size() == ranks_.size() && std::ranges::min(sizes) >= 0;
  }

  // Whether sending `bytes` to everyone costs less than a second round.
  bool IsSmall(int64_t bytes) const {
    return bytes <= world_.chunk_bytes_ / 64 / size();
  }

  uint64_t Signature(Kind kind, Sizes details) const {
    uint64_t signature = MixSignature(signature_, static_cast<uint64_t>(kind));
    for (const int64_t detail : details) {
      signature = MixSignature(signature, detail);
    }
    return signature;
  }

  Exchange& New(Kind kind, Sizes details) {
    return world_.exchanger_.New(Signature(kind, details), world_.chunk_bytes_,
                                 kind == Kind::kSend);
  }

  // Its chunks are smaller, since one from each rank must stay in the cache.
  Exchange& NewReduction(Kind kind, DataType dtype, Reduction reduction,
                         Sizes counts) {
    const uint64_t signature = MixSignature(
        MixSignature(Signature(kind, counts), static_cast<uint64_t>(dtype)),
        static_cast<uint64_t>(reduction));
    const int64_t words =
        world_.chunk_bytes_ / std::clamp(size(), 8, 256) / kWidestElement;
    return world_.exchanger_.New(
        signature, std::max<int64_t>(words, 1) * kWidestElement, false);
  }

  Pending Start(Exchange& exchange) {
    return world_.exchanger_.Start(exchange);
  }

  void SetBlocks(Sizes sizes, int64_t width) {
    for (int i = 0; i < size(); ++i) {
      starts_[i + 1] = starts_[i] + sizes[i] * width;
    }
  }
  int64_t BlockBytes(int rank) const {
    return starts_[rank + 1] - starts_[rank];
  }

  void AddReduceScatter(Exchange& exchange, const std::byte* in, std::byte* out,
                        DataType dtype, Reduction reduction) {
    exchange.Reduce(ranks_, in + starts_[rank_], out, BlockBytes(rank_), dtype,
                    reduction);
    for (const int peer : peers_) {
      exchange.Send(ranks_[peer], in + starts_[peer], BlockBytes(peer));
    }
  }

  void AddAllGather(Exchange& exchange, const std::byte* own, std::byte* out,
                    Round round) {
    for (const int peer : peers_) {
      exchange.Receive(ranks_[peer], out + starts_[peer], BlockBytes(peer),
                       round);
      exchange.Send(ranks_[peer], own, BlockBytes(rank_), round);
    }
  }

  // The root sends each byte once: a block to each rank, which passes it on.
  void AddRelayedBroadcast(Exchange& exchange, std::byte* data, int64_t bytes,
                           int root) {
    for (int i = 0; i <= size(); ++i) {
      starts_[i] = PartStart(bytes, size() - 1, i > root ? i - 1 : i);
    }
    std::byte* own = data + starts_[rank_];
    for (const int peer : peers_) {
      std::byte* theirs = data + starts_[peer];
      if (rank_ == root) {
        exchange.Send(ranks_[peer], theirs, BlockBytes(peer));
      } else if (peer == root) {
        exchange.Receive(ranks_[peer], own, BlockBytes(rank_));
      } else {
        exchange.Receive(ranks_[peer], theirs, BlockBytes(peer),
                         Round::kSecond);
        exchange.Send(ranks_[peer], own, BlockBytes(rank_), Round::kSecond);
      }
    }
  }

  World& world_;
  std::unique_ptr<World> owned_world_;
  const std::vector<int> ranks_;  // In the world.
  const int rank_;
  std::vector<int> peers_;
  uint64_t signature_ = 0;

  // The byte offsets of the ranks' blocks in the operation being started.
  std::vector<int64_t> starts_ = std::vector<int64_t>(ranks_.size() + 1);
  std::vector<std::byte> tokens_ = std::vector<std::byte>(ranks_.size());
};

World::World(Transport& transport, int64_t chunk_bytes)
    : exchanger_(transport),
      chunk_bytes_(chunk_bytes > 0 ? chunk_bytes : kDefaultChunkBytes),
      everyone_(*FindGroup(AllRanks(transport))) {}

std::unique_ptr<Communicator> World::MakeOwningCommunicator(
    Transport& transport) {
  return std::make_unique<Members>(std::make_unique<World>(transport));
}

absl::StatusOr<Communicator*> World::FindGroup(
    absl::Span<const int> world_ranks) {
  const std::vector<int> ranks(world_ranks.begin(), world_ranks.end());
  if (const auto found = groups_.find(ranks); found != groups_.end()) {
    return found->second.get();
  }
  const Transport& transport = exchanger_.transport();
  const auto own = std::ranges::find(ranks, transport.rank());
  std::vector<int> sorted = ranks;
  std::ranges::sort(sorted);
  if (own == ranks.end() || sorted.front() < 0 ||
      sorted.back() >= transport.size() ||
      std::ranges::adjacent_find(sorted) != sorted.end()) {
    return absl::InternalError(absl::StrCat(
        "[", absl::StrJoin(ranks, ", "), "] is not a group of rank ",
        transport.rank(), " in a world of ", transport.size()));
  }
  auto& group = groups_[ranks];
  group = std::make_unique<Members>(*this, ranks,
                                    static_cast<int>(own - ranks.begin()));
  return group.get();
}

}  // namespace regatta
