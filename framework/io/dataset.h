#ifndef REGATTA_FRAMEWORK_IO_DATASET_H_
#define REGATTA_FRAMEWORK_IO_DATASET_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/array_rows.h"

namespace regatta {

// Arrays by name: a model's inputs, or its training data.
struct Dataset {
  // Null if there is no such array.
  const absl::StatusOr<ArrayRows>* Find(const std::string& array) const;

  std::string name;  // For messages.
  // An array that cannot be read, such as one of strings, is an error only for
  // whoever needs it.
  std::map<std::string, absl::StatusOr<ArrayRows>> arrays;
  // Its one array has no name, and so answers to any.
  bool is_lone_array = false;
};

// An .npz, a folder in which each NAME.npy is an array, or a lone .npy.
absl::StatusOr<Dataset> OpenDataset(const std::string& path);

// Shares the tensors' elements.
Dataset DatasetOf(absl::Span<const NamedTensor> tensors);

// Fails if a lone array would have to stand for several of these.
absl::Status CheckHasEnoughArrays(const Dataset& data,
                                  absl::Span<const std::string> names);

// Fails unless there is such an array, and it has a row for each sample.
absl::StatusOr<const ArrayRows*> FindArray(const Dataset& data,
                                           const std::string& name);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_DATASET_H_
