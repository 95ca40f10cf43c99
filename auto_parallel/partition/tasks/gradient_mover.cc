#include "auto_parallel/partition/tasks/gradient_mover.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

bool IsLocal(absl::Span<const ReshardStep> route) {
  return std::ranges::none_of(route, Communicates, &ReshardStep::kind);
}

}  // namespace

absl::Status GradientMover::Move(ir::ValueId value, const Layout& from,
                                 const Layout& to, Continuation then) {
  REGATTA_ASSIGN_OR_RETURN(const auto route, writer_.Route(from, to));
  if (IsLocal(route)) return then(writer_.Follow(value, route));

  const int64_t bytes =
      LargestShardBytes(from, writer_.function().TypeOf(value).dtype);
  if (from.is_partial() && !to.is_partial() && 4 * bytes < bucket_bytes_) {
    REGATTA_ASSIGN_OR_RETURN(const auto rest,
                             writer_.Route(from.WithoutPartial(), to));
    if (IsLocal(rest)) {
      return AddToBucket(
          from, bytes,
          {value, [this, rest, then = std::move(then)](ir::ValueId reduced) {
             return then(writer_.Follow(reduced, rest));
           }});
    }
  }
  return Started({writer_.Follow(value, route), std::move(then)});
}

absl::Status GradientMover::AddToBucket(const Layout& from, int64_t bytes,
                                        Member member) {
  const DataType dtype = writer_.function().TypeOf(member.value).dtype;
  auto bucket = std::ranges::find_if(buckets_, [&](const Bucket& open) {
    return open.axes == from.partial() && open.dtype == dtype;
  });
  if (bucket == buckets_.end()) {
    bucket = buckets_.insert(bucket, {from.partial(), dtype});
  }
  bucket->members.push_back(std::move(member));
  bucket->bytes += bytes;
  if (bucket->bytes < bucket_bytes_) return absl::OkStatus();
  const Bucket full = std::move(*bucket);
  buckets_.erase(bucket);
  return Reduce(full);
}

absl::Status GradientMover::Reduce(const Bucket& bucket) {
  ir::ValueIds parts;
  int64_t total = 0;
  for (const Member& member : bucket.members) {
    const int64_t size = writer_.function().TypeOf(member.value).num_elements();
    parts.push_back(writer_.Reshape(member.value, {size}));
    total += size;
  }
  writer_.SetOrigin("gradient", "bucket");
  const ir::ValueId joined = parts.size() == 1
                                 ? parts[0]
                                 : writer_.Emit("concat", parts, {{"axis", 0}},
                                                {bucket.dtype, {total}});
  // The devices of one group hold the same shards, so they agree on `total`.
  const Layout flat = Layout::Replicated({total});
  const ReshardStep step{StepKind::kAllReduce, bucket.axes,
                         Layout(flat.dims(), bucket.axes), flat};
  const auto unpack = [this, members = bucket.members](ir::ValueId reduced) {
    int64_t start = 0;
    for (const Member& member : members) {
      const TensorType type = writer_.function().TypeOf(member.value);
      const int64_t size = type.num_elements();
      const ir::ValueId part = writer_.Emit(
          "slice", {reduced},
          {{"starts", Ints{start}}, {"sizes", Ints{size}}, {"steps", Ints{1}}},
          {type.dtype, {size}});
      REGATTA_RETURN_IF_ERROR(member.then(writer_.Reshape(part, type.shape)));
      start += size;
    }
    return absl::OkStatus();
  };
  return Started({writer_.Follow(joined, {step}), unpack});
}

absl::Status GradientMover::Started(Member collective) {
  const Member previous = std::exchange(in_flight_, std::move(collective));
  return previous.then ? previous.then(previous.value) : absl::OkStatus();
}

absl::Status GradientMover::Finish() {
  while (!buckets_.empty() || in_flight_.then) {
    if (buckets_.empty()) {
      REGATTA_RETURN_IF_ERROR(Started({ir::kNoValue, nullptr}));
      continue;
    }
    const Bucket last = std::move(buckets_.back());
    buckets_.pop_back();
    REGATTA_RETURN_IF_ERROR(Reduce(last));
  }
  return absl::OkStatus();
}

}  // namespace regatta
