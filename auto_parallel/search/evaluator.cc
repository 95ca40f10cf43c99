#include "auto_parallel/search/evaluator.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "auto_parallel/step/layers.h"

namespace regatta::search {

bool Incumbent::IsImprovedBy(const Score& score) const {
  if (!best_) return true;
  if (score.bytes <= limit()) return score.seconds < seconds() * (1 - 1e-12);
  return score.bytes < static_cast<double>(best_->price.peak_bytes_per_device);
}

void Incumbent::Offer(Solution plan) {
  if (IsImprovedBy({plan.price.step_seconds,
                    static_cast<double>(plan.price.peak_bytes_per_device)})) {
    best_ = std::move(plan);
  }
}

Evaluator::Evaluator(Setting setting, TermTable& terms, Incumbent& incumbent,
                     Budget& budget)
    : setting_(std::move(setting)),
      terms_(terms),
      incumbent_(incumbent),
      budget_(budget) {
  // With one chunk, training's arena shares the room of its saved values. The
  // fullest stage of a pipeline need not have the costliest layer.
  const bool is_training = setting_.workload->graph.is_training();
  if (is_training && setting_.pipeline().chunks() == 1) return;
  std::vector<double> arenas = setting_.workload->arena_bytes;
  std::ranges::sort(arenas);
  arena_bytes_ = (is_training || setting_.pipeline().stages > 1
                      ? arenas[arenas.size() * 3 / 4]
                      : arenas.back()) /
                 static_cast<double>(terms.candidates().mesh().size());
}

Coefficients Evaluator::coefficients() const {
  const Pipeline pipeline = setting_.pipeline();
  const double share = 1.0 / pipeline.stages;
  return {.gamma = terms_.terms().network().cluster().gamma,
          .microbatch = share * pipeline.Periods(),
          .once = share,
          .state = share,
          .saved = share * pipeline.LiveCopies(0)};
}

CutProblem Evaluator::ProblemOf(const LayerCosts& layers) const {
  const Pipeline pipeline = setting_.pipeline();
  return {layers, nullptr, pipeline, coefficients().gamma,
          std::vector(pipeline.stages, incumbent_.limit() - arena_bytes_)};
}

Chunking Evaluator::Cut(const LayerCosts& layers, Cuts cuts) const {
  const Pipeline pipeline = setting_.pipeline();
  if (pipeline.chunks() <= std::ssize(layers.own)) {
    return CutIntoChunks(ProblemOf(layers), cuts, budget_);
  }
  // The user has cut within layers, so this is only a rough guide.
  const CutProblem whole{layers,
                         nullptr,
                         {.microbatches = pipeline.microbatches},
                         coefficients().gamma,
                         {kInfinity}};
  return {.score = CutIntoChunks(whole, Cuts::kQuick, budget_).score *
                   (1.0 / pipeline.stages)};
}

double Evaluator::EvenSeconds(const LayerCosts& layers) const {
  const Coefficients mean = coefficients();
  double seconds = 0;
  std::vector<double> sends;
  for (size_t i = 0; i < layers.own.size(); ++i) {
    seconds += mean.Of(layers.own[i]).seconds;
    if (i > 0) sends.push_back(2 * mean.Of(layers.send[i - 1]).seconds);
  }
  const auto end =
      sends.begin() +
      std::min<ptrdiff_t>(std::ssize(sends), setting_.pipeline().chunks() - 1);
  std::ranges::nth_element(sends, end);
  return std::accumulate(sends.begin(), end, seconds);
}

Score Evaluator::Estimate(const LayerCosts& layers) const {
  Score score = Cut(layers, Cuts::kQuick).score;
  score.bytes += arena_bytes_;
  return score;
}

Score Evaluator::Price(const MixedPlan& mixed_plan,
                       const std::vector<int>& chunk_ends) {
  Plan plan = terms_.candidates().Expand(mixed_plan);
  const Workload& workload = *setting_.workload;
  const Pipeline pipeline = setting_.pipeline();
  budget_.Spend(10 + 1.2 * static_cast<double>(workload.function().ops.size()));
  std::vector<int> op_chunks;
  if (!workload.op_chunks.empty()) {
    op_chunks = workload.op_chunks;
  } else if (pipeline.chunks() == 1) {
    op_chunks.resize(workload.function().ops.size());
  } else {
    std::vector<size_t> ends;
    for (const int end : chunk_ends) {
      ends.push_back(workload.folding.layers[end - 1].end);
    }
    op_chunks = ChunksFromEnds(ends);
  }
  PlanPrice price = PricePlan(
      terms_.terms(), plan,
      {pipeline.stages, pipeline.interleave, pipeline.microbatches, op_chunks});
  const MemoryBreakdown fullest =
      std::ranges::max(price.stage_memory, {}, &MemoryBreakdown::total);
  arena_bytes_ = static_cast<double>(fullest.transient + fullest.buffers);
  stage_bytes_.clear();
  for (const MemoryBreakdown& memory : price.stage_memory) {
    stage_bytes_.push_back(static_cast<double>(memory.total()));
  }
  const Score score{price.step_seconds,
                    static_cast<double>(price.peak_bytes_per_device)};
  if (incumbent_.IsImprovedBy(score)) {
    incumbent_.Offer(
        {setting_, std::move(plan), std::move(op_chunks), std::move(price)});
  }
  return score;
}

Score Evaluator::Try(const MixedPlan& mixed_plan, const LayerCosts& layers,
                     Cuts cuts) {
  // Another plan has another arena, which may be smaller.
  const auto may_improve = [&](const Score& score, double gain) {
    return incumbent_.IsImprovedBy(
        {score.seconds * (1 - gain), score.bytes + 0.9 * arena_bytes_});
  };
  Chunking chunking = Cut(layers, Cuts::kQuick);
  if (setting_.pipeline().stages > 1) {
    // Thorough cuts may gain a little of each.
    const Score optimistic{
        chunking.score.seconds,
        chunking.score.bytes * (incumbent_.fits() ? 0.98 : 1)};
    if (may_improve(optimistic, cuts == Cuts::kQuick ? 0.01 : 0.04))
      chunking = Cut(layers, Cuts::kThorough);
    if (cuts == Cuts::kFinal && may_improve(chunking.score, 0.01))
      chunking = Cut(layers, Cuts::kFinal);
  }
  const bool is_rough = !ChoosesCuts() || setting_.workload->info.has_regions();
  if (is_rough || may_improve(chunking.score, 0))
    return Price(mixed_plan, chunking.ends);
  return {chunking.score.seconds, chunking.score.bytes + arena_bytes_};
}

}  // namespace regatta::search
