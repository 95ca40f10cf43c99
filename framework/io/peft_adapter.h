#ifndef REGATTA_FRAMEWORK_IO_PEFT_ADAPTER_H_
#define REGATTA_FRAMEWORK_IO_PEFT_ADAPTER_H_

// The folder in which PEFT keeps a LoRA adapter.

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/tensor.h"
#include "framework/io/file.h"
#include "framework/io/model.h"

namespace regatta {

inline constexpr char kAdapterConfigName[] = "adapter_config.json";
inline constexpr char kAdapterStem[] = "adapter_model";

struct PeftAdapter {
  int64_t rank = 0;
  double alpha = 0;  // The factors' product is scaled by alpha / rank.
  double dropout = 0;

  // The weights that have factors, which may include a tied head, and those
  // that are trained whole.
  std::set<std::string> targets;
  std::set<std::string> whole;
};

struct MappedAdapter : PeftAdapter {
  std::string weights_path;
  std::shared_ptr<const MappedFile> file;

  // By the names of peft_names.h, and whole weights by the model's. They may be
  // unaligned, and their shapes are not yet checked.
  std::map<std::string, Tensor> tensors;

  // By target. PEFT saves the frozen weight of a head along with its factors.
  std::map<std::string, Tensor> base_copies;
};

// Refuses, by name, each variant of LoRA that would compute something else.
absl::StatusOr<MappedAdapter> OpenAdapter(const std::string& folder,
                                          const Model& model);

struct AdapterContents {
  std::string config;

  // Each has PEFT's `name`, and as `var` the name that it has in `parameters`.
  std::vector<ModelTensor> tensors;
};

// What to write for `adapter`. `parameters` are the model's and the factors.
AdapterContents DescribeAdapter(const PeftAdapter& adapter, bool is_in_by_out,
                                const Model& model,
                                const std::vector<ModelTensor>& parameters);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_PEFT_ADAPTER_H_
