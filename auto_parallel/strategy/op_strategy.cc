#include "auto_parallel/strategy/op_strategy.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

// The factors of the inputs in order of appearance, with their slices.
struct FactorSlices {
  std::vector<int> factors;
  Ints slices;
  std::vector<std::string> sources;  // The dimension that first had each.
};

absl::Status Record(int factor, int64_t slices, const std::string& source,
                    FactorSlices& found) {
  const size_t i =
      std::ranges::find(found.factors, factor) - found.factors.begin();
  if (i == found.factors.size()) {
    found.factors.push_back(factor);
    found.slices.push_back(slices);
    found.sources.push_back(source);
  } else if (found.slices[i] != slices) {
    return absl::InvalidArgumentError(absl::StrCat(
        found.sources[i], " and ", source, " must have as many slices, not ",
        found.slices[i], " and ", slices));
  }
  return absl::OkStatus();
}

// Contiguous slices use up each factor of a dimension before the next one.
absl::Status SliceDimension(const ops::Signature& signature,
                            const ops::DimFactors& dim, int64_t slices,
                            const std::string& source, FactorSlices& found) {
  int64_t left = slices;
  for (int index : dim) {
    const ops::Factor& factor = signature.factors[index];
    int64_t taken = left;
    if (index != dim.back() && factor.size % left != 0) {
      if (left % factor.size != 0) break;
      taken = factor.size;
    }
    if (taken > 1 && factor.kind == ops::FactorKind::kWhole) break;
    REGATTA_RETURN_IF_ERROR(Record(index, taken, source, found));
    left /= taken;
  }
  if (left == 1) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the op cannot cut ", source, " into ", slices, " slices"));
}

absl::StatusOr<FactorSlices> SliceFactors(const ops::Signature& signature,
                                          const Strategy& strategy,
                                          int64_t devices) {
  std::vector<int> ranks(signature.operands.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    ranks[i] = static_cast<int>(signature.operands[i].size());
  }
  REGATTA_RETURN_IF_ERROR(CheckStrategy(strategy, ranks, devices));
  FactorSlices found;
  for (size_t input = 0; input < strategy.size(); ++input) {
    for (int dim = 0; dim < ranks[input]; ++dim) {
      REGATTA_RETURN_IF_ERROR(SliceDimension(
          signature, signature.operands[input][dim], strategy[input][dim],
          absl::StrCat("dimension ", dim, " of input ", input), found));
    }
  }
  return found;
}

}  // namespace

absl::StatusOr<Assignment> AssignStrategy(const ops::Signature& signature,
                                          const Strategy& strategy,
                                          const ProcessMesh& mesh) {
  REGATTA_ASSIGN_OR_RETURN(const FactorSlices found,
                           SliceFactors(signature, strategy, mesh.size()));
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Axes> axes,
                           AxesForSlices(found.slices, mesh));
  Assignment assignment = ReplicatedAssignment(signature);
  for (size_t i = 0; i < axes.size(); ++i) {
    assignment.factors[found.factors[i]][0].axes = axes[i];
  }
  if (!IsValid(signature, assignment)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the op cannot be split as ", StrategyToString(strategy)));
  }
  return assignment;
}

absl::StatusOr<ProcessMesh> DeviceMatrix(const ops::Signature& signature,
                                         const Strategy& strategy,
                                         const ProcessMesh& stage) {
  REGATTA_ASSIGN_OR_RETURN(const Assignment assignment,
                           AssignStrategy(signature, strategy, stage));
  REGATTA_ASSIGN_OR_RETURN(const FactorSlices found,
                           SliceFactors(signature, strategy, stage.size()));
  Shape shape;
  for (int64_t slices : found.slices) {
    if (slices > 1) shape.push_back(slices);
  }
  const int64_t repeats = RepeatedCalculation(assignment, stage);
  if (repeats > 1 || shape.empty()) shape.push_back(repeats);
  return ProcessMesh::Create(std::move(shape), stage.process_ids());
}

int64_t RepeatedCalculation(const Assignment& assignment,
                            const ProcessMesh& mesh) {
  int64_t repeats = mesh.size() / DeviceCount(assignment.passed_partial);
  for (const DimLayout& factor : assignment.factors) {
    repeats /= DeviceCount(AxesOf(factor));
  }
  return repeats;
}

}  // namespace regatta
