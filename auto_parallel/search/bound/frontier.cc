#include "auto_parallel/search/bound/frontier.h"

#include <algorithm>
#include <limits>

#include "auto_parallel/search/bound/floors.h"
#include "auto_parallel/step/step_plan.h"

namespace regatta::search {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kMaxSpreads = 8000;

// Memory is counted in whole bytes, one part at a time.
constexpr double kRoundedBytes = 4;

}  // namespace

const Frontier::Region::Interleave& Frontier::Region::lowest() const {
  return *std::ranges::min_element(interleaves, {}, &Interleave::bound);
}

Frontier::Frontier(const TrainingRequest& request, double memory_limit,
                   Budget& budget)
    : request_(request),
      cluster_(request.options.cluster),
      memory_limit_(memory_limit + kRoundedBytes),
      budget_(budget),
      lowest_closed_(kInfinity) {}

void Frontier::Push(Region region) {
  if (region.interleaves.empty()) return;
  const double bound = region.lowest().bound;
  regions_.emplace(bound, std::move(region));
}

void Frontier::Close(int branch, double bound) {
  closed_[branch] = std::min(closed_[branch], bound);
  AddUnexplored(bound);
}

void Frontier::AddUnexplored(double seconds) {
  lowest_closed_ = std::min(lowest_closed_, seconds);
}

// Compute and sends. The slowest stage is no faster than the mean.
double Frontier::LeastSeconds(const Branch& branch, int interleave) const {
  const Pipeline pipeline = branch.PipelineOf(interleave);
  const bool sends = request_.chunk_ends.empty() && pipeline.stages > 1;
  return pipeline.Periods() / pipeline.stages *
         (branch.least_compute +
          (sends ? branch.least_sends[pipeline.chunks() - 1] : 0));
}

void Frontier::Add(const Workload& workload, Staging staging) {
  Region region{.branch = static_cast<int>(branches_.size()),
                .least_zero = request_.zero.value_or(0),
                .most_zero = request_.zero.value_or(3)};
  const int stages = staging.stages;
  const int64_t devices = staging.devices;
  const bool shares_nodes = staging.shares_nodes;
  Branch& branch = branches_.emplace_back(
      &workload, std::move(staging), kInfinity,
      LeastArenaBytes(workload, devices, stages),
      LeastFlopSeconds(workload, cluster_.device, devices),
      LeastSendSeconds(workload, cluster_, stages, devices, shares_nodes));
  closed_.push_back(kInfinity);
  budget_.Spend(30);
  for (const int interleave : branch.staging.interleaves) {
    const double bytes =
        branch.least_arena +
        LeastHeldBytes(workload, devices * stages,
                       branch.PipelineOf(interleave).LiveCopies(stages - 1));
    branch.least_bytes = std::min(branch.least_bytes, bytes);
    if (bytes > memory_limit_) continue;
    region.interleaves.push_back(
        {interleave, LeastSeconds(branch, interleave)});
  }
  Push(std::move(region));
}

void Frontier::CountCompute(Region& region) {
  Branch& branch = branches_[region.branch];
  branch.least_compute = LeastComputeSeconds(*branch.workload, cluster_,
                                             branch.staging.devices, budget_);
  for (Region::Interleave& each : region.interleaves)
    each.bound = LeastSeconds(branch, each.count);
  region.depth = Depth::kCoarse;
}

void Frontier::CountAllCompute() {
  for (auto& [bound, region] : std::exchange(regions_, {})) {
    if (region.depth == Depth::kFlops) CountCompute(region);
    Push(std::move(region));
  }
}

Relaxation* Frontier::RelaxationOf(int index, bool has_tokens) {
  if (const auto found = relaxations_.find({index, has_tokens});
      found != relaxations_.end()) {
    return &found->second;
  }
  const Branch& branch = branches_[index];
  const Workload& workload = *branch.workload;
  const int64_t within = branch.staging.per_node;
  const int64_t between = branch.staging.devices / within;
  if (!budget_.Allows(30 *
                      static_cast<double>(workload.folding.first_ops.size())))
    return nullptr;
  auto lattice = lattices_.find({within, between, has_tokens});
  if (lattice == lattices_.end()) {
    const int64_t spreads = Tiers::CountSpreads(within, between, has_tokens);
    if (spreads > kMaxSpreads) return nullptr;
    budget_.Spend(static_cast<double>(spreads));
    lattice =
        lattices_
            .try_emplace({within, between, has_tokens},
                         Lattice{Tiers(cluster_, within, between, has_tokens)})
            .first;
  }
  const Forest& forest =
      forests_.try_emplace({&workload, has_tokens}, workload, has_tokens)
          .first->second;
  std::optional<ProcessMesh> mesh;
  if (request_.options.mesh)
    mesh = StageMesh(*request_.options.mesh, branch.staging.axis);
  return &relaxations_
              .try_emplace({index, has_tokens}, workload, forest, cluster_,
                           lattice->second, mesh, budget_)
              .first->second;
}

// The least that any of the region's interleavings has. The last stage has the
// fewest live microbatches.
Weights Frontier::WeightsOf(const Region& region) const {
  const Branch& branch = branches_[region.branch];
  const int stages = branch.staging.stages;
  double live = kInfinity;
  for (const Region::Interleave& interleave : region.interleaves) {
    live = std::min(live,
                    branch.PipelineOf(interleave.count).LiveCopies(stages - 1));
  }
  const double periods =
      branch.PipelineOf(region.interleaves.back().count).Periods();
  return {cluster_.gamma, periods / stages, 1.0 / stages, 1.0 / stages,
          live / stages};
}

double Frontier::BytePrice(const Branch& branch, double worth) const {
  return worth * LeastSeconds(branch, branch.staging.interleaves.back()) /
         memory_limit_;
}

// A plan that fits gains nothing if the memory that it leaves free earns a
// price, so the least sum at any price is a bound. Where an interleaving has
// larger weights than the sample, the rest counts at its floor.
double Frontier::BoundOf(const Region& region, int interleave,
                         const Sample& sample) const {
  const Branch& branch = branches_[region.branch];
  const Weights weights = WeightsOf(region);
  const int stages = branch.staging.stages;
  const double more_live =
      branch.PipelineOf(interleave).LiveCopies(stages - 1) / stages -
      weights.saved;
  const double more_bytes =
      branch.least_arena + more_live * branch.workload->whole.saved_bytes /
                               static_cast<double>(branch.staging.devices);
  return sample.value * (1 - kRounding) + LeastSeconds(branch, interleave) -
         weights.microbatch * branch.least_compute +
         BytePrice(branch, sample.at) * (more_bytes - memory_limit_);
}

bool Frontier::IsPacked(const Region& region) const {
  return branches_[region.branch].staging.stages > 1 &&
         request_.chunk_ends.empty() && region.least_zero == region.most_zero;
}

// The slowest stage sets the pace of all microbatches but for a bubble's worth,
// and the mean stage accounts for the rest. Each stage may have its own price.
double Frontier::PackedBound(const Region& region, int interleave,
                             size_t first_sample, size_t samples) {
  constexpr double kTolerance = 2e-4;
  double bound = -kInfinity;
  for (size_t i = first_sample; i < first_sample + samples; ++i) {
    bound = std::max(bound, BoundOf(region, interleave, region.samples[i]));
  }
  if (!IsPacked(region)) return bound;
  const Branch& branch = branches_[region.branch];
  const Pipeline pipeline = branch.PipelineOf(interleave);
  const double periods = WeightsOf(region).microbatch * pipeline.stages;
  const double mean = bound - LeastSeconds(branch, interleave) *
                                  (1 - periods / pipeline.Periods());
  if (mean <= 0) return bound;
  const double slowest = FullestBin(
      stocks_.at(branch.workload)
          .PackingOf(
              absl::MakeSpan(region.stage_costs).subspan(first_sample, samples),
              pipeline, branch.staging.devices, memory_limit_),
      mean, kTolerance, budget_);
  const double paced =
      static_cast<double>(pipeline.microbatches) - 1.0 / interleave;
  return bound + (slowest - mean) * paced / periods;
}

// Lets the lowest interleaving see all the samples, if it has not.
bool Frontier::Pack(Region& region) {
  auto& lowest = *std::ranges::min_element(region.interleaves, {},
                                           &Region::Interleave::bound);
  const size_t samples = region.stage_costs.size();
  if (lowest.packed_samples == samples) return false;
  lowest.packed_samples = samples;
  lowest.bound =
      std::max(lowest.bound, PackedBound(region, lowest.count, 0, samples));
  return true;
}

// Takes one more sample, if one may help. Otherwise it notes the best.
bool Frontier::Relax(Region& region) {
  const bool is_fine = region.depth == Depth::kFine;
  std::optional<double> worth = region.first_worth;
  if (!region.samples.empty()) {
    std::vector<Sample> bounds;
    for (size_t i = 0; i < region.samples.size(); ++i) {
      bounds.push_back({region.samples[i].at,
                        PackedBound(region, region.lowest().count, i, 1)});
    }
    region.first_worth = std::ranges::max(bounds, {}, &Sample::value).at;
    const Branch& branch = branches_[region.branch];
    const Cost& whole = branch.workload->whole;
    const bool is_roomy =
        WeightsOf(region).Of(whole).bytes + branch.least_arena <= memory_limit_;
    worth = is_roomy ? std::nullopt
                     : NextWorth(std::move(bounds), is_fine ? 5e-4 : 3e-3);
  }
  Relaxation* relaxation =
      worth ? RelaxationOf(region.branch, is_fine) : nullptr;
  if (relaxation == nullptr) return false;
  const Branch& branch = branches_[region.branch];
  const Objective objective{WeightsOf(region), BytePrice(branch, *worth),
                            region.least_zero, region.most_zero};
  Sample sample{*worth};
  if (IsPacked(region)) {
    const Workload& workload = *branch.workload;
    const Staging& staging = branch.staging;
    const LayerStock& stock =
        stocks_.try_emplace(&workload, workload).first->second;
    region.stage_costs.push_back(stock.Price(
        *relaxation, objective,
        SendTerms(workload, cluster_, staging.stages, staging.shares_nodes),
        staging.devices));
    sample.value = region.stage_costs.back().whole;
  } else {
    sample.value = relaxation->Least(objective);
  }
  region.samples.push_back(sample);
  for (Region::Interleave& each : region.interleaves) {
    each.bound = std::max(each.bound, BoundOf(region, each.count, sample));
  }
  return true;
}

// The samples' weights are the least of any interleaving, and may suit the
// lowest badly. Then this is the count after which to part the region.
std::optional<int> Frontier::Parting(const Region& region) const {
  constexpr double kDistinctPeriods = 1.01;
  constexpr double kDistinctCopies = 1.2;
  const Branch& branch = branches_[region.branch];
  const int stages = branch.staging.stages;
  const Weights weights = WeightsOf(region);
  const Pipeline lowest = branch.PipelineOf(region.lowest().count);
  if (lowest.Periods() > kDistinctPeriods * stages * weights.microbatch) {
    return lowest.interleave;
  }
  std::optional<int> last_lean;
  for (const Region::Interleave& each : region.interleaves) {
    if (each.count < lowest.interleave &&
        kDistinctCopies * branch.PipelineOf(each.count).LiveCopies(stages - 1) <
            lowest.LiveCopies(stages - 1)) {
      last_lean = each.count;
    }
  }
  return last_lean;
}

// Narrows the region, or looks at it more closely. Returns false if neither
// would help.
bool Frontier::Deepen(Region& region, double enough) {
  if (region.samples.empty()) return false;
  const std::optional<int> parting = Parting(region);
  region.samples.clear();
  region.stage_costs.clear();
  for (Region::Interleave& each : region.interleaves) each.packed_samples = 0;
  std::erase_if(region.interleaves, [&](const Region::Interleave& interleave) {
    if (interleave.bound >= enough) Close(region.branch, interleave.bound);
    return interleave.bound >= enough;
  });
  Region other = region;
  if (region.least_zero < region.most_zero) {
    region.most_zero = (region.least_zero + region.most_zero) / 2;
    other.least_zero = region.most_zero + 1;
    Push(std::move(other));
    return true;
  }
  // The rest only matters to the lowest bound of all.
  if (region.lowest().bound >= lowest_closed_) return false;
  if (region.depth == Depth::kFine && !parting) return false;
  region.depth = other.depth = Depth::kFine;
  if (parting) {
    std::erase_if(region.interleaves,
                  [&](const auto& some) { return some.count > *parting; });
    std::erase_if(other.interleaves,
                  [&](const auto& some) { return some.count <= *parting; });
    Push(std::move(other));
  }
  return true;
}

Frontier::Step Frontier::Raise(double enough) {
  if (regions_.empty() || regions_.begin()->first >= enough) return {};
  Region region = std::move(regions_.extract(regions_.begin()).mapped());
  const int branch = region.branch;
  if (region.depth == Depth::kFlops) {
    CountCompute(region);
  } else if (!Pack(region) && !Relax(region) && !Deepen(region, enough)) {
    Close(branch, region.lowest().bound);
    return {branch, true};
  }
  Push(std::move(region));
  return {branch};
}

double Frontier::Lowest() const {
  return regions_.empty() ? lowest_closed_
                          : std::min(lowest_closed_, regions_.begin()->first);
}

std::vector<double> Frontier::BranchBounds() const {
  std::vector<double> bounds = closed_;
  for (const auto& [bound, region] : regions_) {
    bounds[region.branch] = std::min(bounds[region.branch], bound);
  }
  return bounds;
}

}  // namespace regatta::search
