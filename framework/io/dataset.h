#ifndef REGATTA_FRAMEWORK_IO_DATASET_H_
#define REGATTA_FRAMEWORK_IO_DATASET_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/array_rows.h"
#include "framework/io/samples.h"

namespace regatta {

// Arrays by name: a model's inputs, or its training data.
struct Dataset {
  // Null if there is no such array.
  const absl::StatusOr<ArrayRows>* Find(const std::string& array) const;

  // "line 7" or "row 6", and the same after "train.jsonl: ".
  std::string NameOfRow(int64_t row) const;
  std::string PlaceOfRow(int64_t row) const;

  std::string name;  // For messages.
  // An array that cannot be read, such as one of strings, is an error only for
  // whoever needs it.
  std::map<std::string, absl::StatusOr<ArrayRows>> arrays;
  // Its one array has no name, and so answers to any.
  bool is_lone_array = false;

  // In place of the arrays, for training on rows of any sizes.
  std::optional<Samples> samples;
};

// An .npz, a folder in which each NAME.npy is an array, a lone .npy, or a
// .jsonl with a sample in each line.
absl::StatusOr<Dataset> OpenDataset(const std::string& path);

// Shares the tensors' elements.
Dataset DatasetOf(absl::Span<const NamedTensor> tensors);

// The same for samples, whose tensors have no dimension for the rows. If they
// come from a file, `lines` has the line of each.
Dataset DatasetOfSamples(std::vector<std::vector<NamedTensor>> samples,
                         std::string name = "the data",
                         std::vector<int64_t> lines = {});

// For data with `samples`. Errors name the row.
absl::StatusOr<Sample> ReadSample(const Dataset& data, int64_t row);
absl::StatusOr<Tensor> FindInSample(const Dataset& data, int64_t row,
                                    const Sample& sample,
                                    const std::string& name);

// Fails if a lone array would have to stand for several of these.
absl::Status CheckHasEnoughArrays(const Dataset& data,
                                  absl::Span<const std::string> names);

// Fails unless there is such an array, and it has a row for each sample.
absl::StatusOr<const ArrayRows*> FindArray(const Dataset& data,
                                           const std::string& name);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_DATASET_H_
