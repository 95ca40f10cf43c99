// Serves requests of mixed widths from one Session, for benchmarks/serving.
//
// Usage: serve_regatta MODEL REQUESTS.npz FOLDER THREADS
//
// Request i is the first `widths[i]` columns of `strip`. FOLDER gets
// results.npz, and outputs_i.npz for each i in `sampled`.

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "runtime/session/loaded_model.h"
#include "runtime/session/session.h"

namespace regatta {
namespace {

using Clock = std::chrono::steady_clock;

struct Requests {
  Tensor strip;
  std::vector<int64_t> widths;
  std::vector<int64_t> sampled;
};

absl::StatusOr<Requests> ReadRequests(const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<NamedTensor> arrays,
                           ReadNpz(path));
  if (arrays.size() != 3) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " must hold strip, widths and sampled"));
  }
  return Requests{arrays[0].tensor, arrays[1].tensor.ToInts(),
                  arrays[2].tensor.ToInts()};
}

Tensor FirstColumns(const Tensor& strip, int64_t width) {
  TensorType type = strip.type();
  const int64_t stride = std::exchange(type.shape.back(), width);
  Tensor image(std::move(type));
  for (int64_t row = 0; row < strip.num_elements() / stride; ++row) {
    std::memcpy(image.data<float>() + row * width,
                strip.data<float>() + row * stride, width * sizeof(float));
  }
  return image;
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::StatusOr<int64_t> ResidentBytes() {
  REGATTA_ASSIGN_OR_RETURN(const std::string statm,
                           ReadFile("/proc/self/statm"));
  const std::pair<std::string_view, std::string_view> size_and_resident =
      absl::StrSplit(statm, ' ');
  int64_t pages = 0;
  if (!absl::SimpleAtoi(size_and_resident.second, &pages)) {
    return absl::InternalError("/proc/self/statm has no resident size");
  }
  return pages * getpagesize();
}

absl::Status Serve(const std::string& model, const std::string& requests_path,
                   const std::string& folder, int threads) {
  REGATTA_ASSIGN_OR_RETURN(const Requests requests,
                           ReadRequests(requests_path));
  const Clock::time_point load_start = Clock::now();
  REGATTA_ASSIGN_OR_RETURN(LoadedModel loaded, LoadedModel::Open(model));
  SessionOptions options;
  REGATTA_ASSIGN_OR_RETURN(options.plan.request.mesh, ProcessMesh::Create({1}));
  options.ranks.threads = threads;
  Session session(std::move(loaded), options);
  const double load_seconds = SecondsSince(load_start);

  std::vector<double> seconds;
  std::vector<int64_t> resident_bytes;
  const int64_t count = std::ssize(requests.widths);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor image = FirstColumns(requests.strip, requests.widths[i]);
    const Clock::time_point start = Clock::now();
    REGATTA_ASSIGN_OR_RETURN(const RunResult result, session.Run({image}));
    seconds.push_back(SecondsSince(start));
    REGATTA_ASSIGN_OR_RETURN(resident_bytes.emplace_back(), ResidentBytes());
    if (absl::c_linear_search(requests.sampled, i)) {
      REGATTA_RETURN_IF_ERROR(WriteNpz(
          absl::StrCat(folder, "/outputs_", i, ".npz"), result.outputs));
    }
  }
  return WriteNpz(
      folder + "/results.npz",
      {{"load_seconds", Tensor::Full({DataType::kFloat64, {}}, load_seconds)},
       {"seconds", Tensor::FromDoubles({DataType::kFloat64, {count}}, seconds)},
       {"resident_bytes",
        Tensor::FromInts({DataType::kInt64, {count}}, resident_bytes)}});
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  int threads = 0;
  if (argc != 5 || !absl::SimpleAtoi(argv[4], &threads)) {
    std::fputs("Usage: serve_regatta MODEL REQUESTS.npz FOLDER THREADS\n",
               stderr);
    return EXIT_FAILURE;
  }
  const absl::Status status =
      regatta::Serve(argv[1], argv[2], argv[3], threads);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
