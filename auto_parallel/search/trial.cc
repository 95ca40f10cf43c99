#include "auto_parallel/search/trial.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "auto_parallel/step/layers.h"

namespace regatta::search {

bool Contest::WouldWin(const Score& score) const {
  if (!best_) return true;
  if (score.bytes <= limit()) return score.seconds < seconds() * (1 - 1e-12);
  return score.bytes < static_cast<double>(best_->price.peak_bytes_per_device);
}

void Contest::Enter(PricedPlan plan) {
  if (WouldWin({plan.price.step_seconds,
                static_cast<double>(plan.price.peak_bytes_per_device)})) {
    best_ = std::move(plan);
  }
}

Trial::Trial(Setting setting, TermTable& terms, Contest& contest,
             Budget& budget)
    : setting_(std::move(setting)),
      terms_(terms),
      contest_(contest),
      budget_(budget) {
  // With one chunk, training's arena shares the room of its saved values. The
  // fullest stage of a pipeline need not have the costliest layer.
  const bool is_training = setting_.workload->graph.is_training();
  if (is_training && setting_.pipeline().chunks() == 1) return;
  std::vector<double> arenas = setting_.workload->arena_bytes;
  std::ranges::sort(arenas);
  arena_bytes_ = (is_training ? arenas[arenas.size() * 3 / 4] : arenas.back()) /
                 static_cast<double>(terms.candidates().mesh().size());
}

Weights Trial::weights() const {
  const Pipeline pipeline = setting_.pipeline();
  const double share = 1.0 / pipeline.stages;
  return {.gamma = terms_.terms().network().cluster().gamma,
          .microbatch = share * pipeline.Periods(),
          .once = share,
          .state = share,
          .saved = share * pipeline.LiveCopies(0)};
}

CutProblem Trial::ProblemOf(const LayerCosts& layers) const {
  const Pipeline pipeline = setting_.pipeline();
  return {layers, nullptr, pipeline, weights().gamma,
          std::vector(pipeline.stages, contest_.limit() - arena_bytes_)};
}

Chunking Trial::Cut(const LayerCosts& layers, Cuts cuts) const {
  const Pipeline pipeline = setting_.pipeline();
  if (pipeline.chunks() <= std::ssize(layers.own)) {
    return CutIntoChunks(ProblemOf(layers), cuts, budget_);
  }
  // The user has cut within layers, so this is only a rough guide.
  const CutProblem whole{layers,
                         nullptr,
                         {.microbatches = pipeline.microbatches},
                         weights().gamma,
                         {kNever}};
  return {.score = CutIntoChunks(whole, Cuts::kQuick, budget_).score *
                   (1.0 / pipeline.stages)};
}

double Trial::EvenSeconds(const LayerCosts& layers) const {
  const Weights mean = weights();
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

Score Trial::Estimate(const LayerCosts& layers) const {
  Score score = Cut(layers, Cuts::kQuick).score;
  score.bytes += arena_bytes_;
  return score;
}

Score Trial::Price(const Blend& blend, const std::vector<int>& chunk_ends) {
  Plan plan = terms_.candidates().Expand(blend);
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
  if (contest_.WouldWin(score)) {
    contest_.Enter(
        {setting_, std::move(plan), std::move(op_chunks), std::move(price)});
  }
  return score;
}

Score Trial::Try(const Blend& blend, const LayerCosts& layers, Cuts cuts) {
  // Another plan has another arena, which may be smaller.
  const auto may_win = [&](const Score& score, double gain) {
    return contest_.WouldWin(
        {score.seconds * (1 - gain), score.bytes + 0.9 * arena_bytes_});
  };
  Chunking chunking = Cut(layers, Cuts::kQuick);
  if (setting_.pipeline().stages > 1) {
    // Thorough cuts may gain a little of each.
    const Score hope{chunking.score.seconds,
                     chunking.score.bytes * (contest_.fits() ? 0.98 : 1)};
    if (may_win(hope, cuts == Cuts::kQuick ? 0.01 : 0.04))
      chunking = Cut(layers, Cuts::kThorough);
    if (cuts == Cuts::kFinal && may_win(chunking.score, 0.01))
      chunking = Cut(layers, Cuts::kFinal);
  }
  const bool is_rough =
      !ChoosesCuts() || setting_.workload->outline.has_regions();
  if (is_rough || may_win(chunking.score, 0))
    return Price(blend, chunking.ends);
  return {chunking.score.seconds, chunking.score.bytes + arena_bytes_};
}

}  // namespace regatta::search
