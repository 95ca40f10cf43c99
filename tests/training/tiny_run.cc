#include "tests/training/tiny_run.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"

namespace regatta {
namespace {

std::vector<std::string> Names(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

std::vector<NamedTensor> TinyData(int64_t variant) {
  const TensorType type{DataType::kInt64, {20, 16}};
  std::vector<int64_t> ids;
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < type.num_elements(); ++i) {
    ids.push_back(i * i % 251);
    labels.push_back((i + 1) * (i + 1) % 251);
  }
  labels[100] += variant;
  return {{"ids", Tensor::FromInts(type, ids)},
          {"labels", Tensor::FromInts(type, labels)}};
}

TinyRun::TinyRun() : folder_(MakeTestFolder()) {
  EXPECT_OK(WriteNpz(data(), TinyData()));
}

Command TinyRun::Train(const Command& flags, const std::string& model) const {
  return Command{"cli/regatta",
                 "train",
                 "--nosearch",
                 model,
                 "--json",
                 "--shuffle",
                 "--threads=1",
                 "--data=" + data(),
                 absl::StrCat("--loss=", kTinyLoss)} +
         flags;
}

Command TinyRun::Resume(const Command& flags, const std::string& model) const {
  return Train(flags + Command{"--checkpoint=" + checkpoints()}, model);
}

std::vector<int64_t> TinyRun::SavedSteps() const {
  std::vector<int64_t> steps;
  for (const std::string& name : Names(checkpoints())) {
    int64_t count = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(name, "step-"), &count))
      steps.push_back(count);
  }
  return steps;
}

bool TinyRun::HasIncomplete() const {
  return std::ranges::any_of(Names(checkpoints()), [](const std::string& name) {
    return absl::StrContains(name, "incomplete");
  });
}

Outcome Finish(Process& process) {
  Outcome outcome{process.Wait(), process.err()};
  const auto json = nlohmann::json::parse(process.out(), nullptr, false);
  if (json.is_object()) {
    outcome.first_step = json["first_step"];
    json["losses"].get_to(outcome.losses);
  }
  return outcome;
}

Outcome RunToEnd(const Command& command) {
  Process process(command);
  return Finish(process);
}

void ExpectTailOf(const Outcome& uninterrupted, const Outcome& outcome) {
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  ASSERT_EQ(outcome.first_step + outcome.losses.size(),
            uninterrupted.losses.size())
      << uninterrupted.err;
  for (size_t i = 0; i < outcome.losses.size(); ++i) {
    const double expected = uninterrupted.losses[outcome.first_step + i];
    ASSERT_NEAR(outcome.losses[i], expected, 1e-4 * expected)
        << "at " << outcome.first_step + i;
  }
}

}  // namespace regatta
