#ifndef REGATTA_RUNTIME_SESSION_BATCH_READER_H_
#define REGATTA_RUNTIME_SESSION_BATCH_READER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "ops/import/import.h"
#include "runtime/session/batch.h"

namespace regatta {

// What the first plan says about the batches that its steps take.
struct PlannedInputs {
  std::vector<ModelTensor> inputs;
  int64_t microbatches = 1;
  int64_t stages = 1;
  int64_t ranks_per_stage = 1;
  bool is_random = false;  // Whether it has dropout, or another random op.

  // For each input that indexes a table, the size of the smallest.
  std::map<std::string, int64_t> bounds;

  // IsCausal, which is slow the first time. Null without HasTokenLoss.
  std::function<bool()> is_causal;
};

// Makes batches from any rows of one data set. It is for one thread at a time.
class BatchReader {
 public:
  virtual ~BatchReader() = default;

  virtual int64_t rows() const = 0;

  // The sizes to plan for, which no batch of `batch` rows in order exceeds.
  virtual absl::StatusOr<ops::InputShapes> LargestShapes(
      int64_t batch) const = 0;

  // Those of its rows that cannot share a batch have different numbers, from 0.
  virtual int SizesOf(int64_t /*row*/) const { return 0; }
  virtual bool has_one_size() const { return true; }

  // The rest needs this first.
  virtual absl::Status Follow(const PlannedInputs& planned) = 0;

  // Whether each `batch` rows in order, and the rest, can make a batch.
  virtual absl::Status CheckBatches(int64_t /*batch*/) const {
    return absl::OkStatus();
  }

  virtual absl::StatusOr<Batch> Read(absl::Span<const int64_t> rows) const = 0;

  // Rows with a value outside its input's bounds. Only running the model shows
  // whether it takes them.
  virtual std::vector<int64_t> SuspectRows() const { return {}; }

  // Of all that the steps can see. It may read every row.
  virtual absl::StatusOr<std::string> Fingerprint() const = 0;
};

// These take a model that outlives them, and the text of its loss.

// For arrays, whose values are checked as they are read.
absl::StatusOr<std::unique_ptr<BatchReader>> OpenArrayReader(
    const Model& model, std::string_view loss, const Dataset& data);

// For samples, which it checks, and pads only for a causal model.
absl::StatusOr<std::unique_ptr<BatchReader>> OpenSampleReader(
    const Model& model, std::string_view loss, const Dataset& data);

// For either, under a language model's default loss. It checks every token.
// With `expects_others`, it plans for samples of other lengths too.
absl::StatusOr<std::unique_ptr<BatchReader>> OpenTokenReader(
    const Language& language, const Dataset& data, bool expects_others = false);

// The one of those that suits.
absl::StatusOr<std::unique_ptr<BatchReader>> OpenBatchReader(
    const Model& model, std::string_view loss, const Dataset& data,
    bool expects_others = false);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BATCH_READER_H_
