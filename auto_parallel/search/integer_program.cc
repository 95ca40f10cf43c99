#include "auto_parallel/search/integer_program.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include "framework/base/stop.h"
#include "interfaces/highs_c_api.h"

namespace regatta::search {
namespace {

// There is a binary column for each option of each variable, and a continuous
// one for each entry of a table. A table's entries that have some option sum to
// that option's column.
struct Program {
  HighsInt AddRow(double lower, double upper) {
    row_lower.push_back(lower);
    row_upper.push_back(upper);
    return static_cast<HighsInt>(row_lower.size()) - 1;
  }
  void AddColumn(double cost, HighsInt type) {
    starts.push_back(static_cast<HighsInt>(rows.size()));
    costs.push_back(cost);
    types.push_back(type);
  }
  void AddCoefficient(HighsInt row, double value) {
    rows.push_back(row);
    values.push_back(value);
  }

  std::vector<double> costs;
  std::vector<HighsInt> types;
  std::vector<double> row_lower;
  std::vector<double> row_upper;
  std::vector<HighsInt> starts;
  std::vector<HighsInt> rows;
  std::vector<double> values;
};

// The solver's tolerances are absolute, so the sum of the tables' least seconds
// is scaled to a fixed size.
double TimeScale(const ChoiceProblem& problem) {
  double least = 0;
  double most = 0;
  for (const Table& table : problem.tables) {
    const auto [low, high] =
        std::ranges::minmax(table.scores, {}, &Score::seconds);
    least += low.seconds;
    most += high.seconds;
  }
  return most > 0 ? 1e4 / std::max(least, 1e-6 * most) : 1;
}

// The options' columns come last.
Program Formulate(const ChoiceProblem& problem,
                  std::optional<double> max_bytes) {
  constexpr double kMemoryScale = 1e4;
  const double scale = TimeScale(problem);
  Program program;
  const HighsInt memory_row =
      program.AddRow(-std::numeric_limits<double>::infinity(), kMemoryScale);
  std::vector<std::vector<HighsInt>> first_rows(problem.sizes.size());
  for (const Table& table : problem.tables) {
    for (const int variable : table.variables) {
      first_rows[variable].push_back(program.AddRow(0, 0));
      for (int i = 1; i < problem.sizes[variable]; ++i) program.AddRow(0, 0);
    }
    for (size_t entry = 0; entry < table.scores.size(); ++entry) {
      const Score& score = table.scores[entry];
      program.AddColumn(score.seconds * scale, kHighsVarTypeContinuous);
      if (max_bytes && score.bytes > 0) {
        program.AddCoefficient(memory_row,
                               score.bytes / *max_bytes * kMemoryScale);
      }
      size_t stride = table.scores.size();
      for (const int variable : table.variables) {
        stride /= problem.sizes[variable];
        const auto option =
            static_cast<HighsInt>(entry / stride % problem.sizes[variable]);
        program.AddCoefficient(first_rows[variable].back() + option, 1);
      }
    }
  }
  for (size_t variable = 0; variable < problem.sizes.size(); ++variable) {
    const HighsInt one_option = program.AddRow(1, 1);
    for (int option = 0; option < problem.sizes[variable]; ++option) {
      program.AddColumn(0, kHighsVarTypeInteger);
      for (const HighsInt row : first_rows[variable]) {
        program.AddCoefficient(row + option, -1);
      }
      program.AddCoefficient(one_option, 1);
    }
  }
  return program;
}

void StopIfRequested(int, const char*, const HighsCallbackDataOut*,
                     HighsCallbackDataIn* answer, void*) {
  answer->user_interrupt = StopRequested() ? 1 : 0;
}

}  // namespace

std::optional<Minimum> SolveIntegerProgram(const ChoiceProblem& problem,
                                           std::optional<double> max_bytes,
                                           int max_nodes) {
  if (max_bytes && *max_bytes <= 0) return std::nullopt;
  const Program program = Formulate(problem, max_bytes);
  const std::unique_ptr<void, decltype(&Highs_destroy)> owner(Highs_create(),
                                                              Highs_destroy);
  void* highs = owner.get();
  Highs_setBoolOptionValue(highs, "output_flag", 0);
  Highs_setIntOptionValue(highs, "threads", 1);
  Highs_setIntOptionValue(highs, "mip_max_nodes", max_nodes);
  Highs_setDoubleOptionValue(highs, "mip_rel_gap", 0);
  Highs_setCallback(highs, StopIfRequested, nullptr);
  Highs_startCallback(highs, kHighsCallbackMipInterrupt);

  const size_t columns = program.costs.size();
  const std::vector<double> zeros(columns, 0);
  const std::vector<double> ones(columns, 1);
  Highs_passMip(highs, static_cast<HighsInt>(columns),
                static_cast<HighsInt>(program.row_lower.size()),
                static_cast<HighsInt>(program.rows.size()),
                kHighsMatrixFormatColwise, kHighsObjSenseMinimize, 0,
                program.costs.data(), zeros.data(), ones.data(),
                program.row_lower.data(), program.row_upper.data(),
                program.starts.data(), program.rows.data(),
                program.values.data(), program.types.data());
  Highs_run(highs);
  HighsInt status = kHighsSolutionStatusNone;
  Highs_getIntInfoValue(highs, "primal_solution_status", &status);
  if (status != kHighsSolutionStatusFeasible) return std::nullopt;

  std::vector<double> solution(columns);
  Highs_getSolution(highs, solution.data(), nullptr, nullptr, nullptr);
  Minimum minimum{.is_exact =
                      Highs_getModelStatus(highs) == kHighsModelStatusOptimal};
  auto options = solution.begin() + problem.Entries();
  for (const int size : problem.sizes) {
    minimum.choices.push_back(
        static_cast<int>(std::max_element(options, options + size) - options));
    options += size;
  }
  return minimum;
}

}  // namespace regatta::search
