#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/fit_array.h"
#include "runtime/session/batch_reader.h"
#include "runtime/session/batch_shapes.h"

namespace regatta {
namespace {

class ArrayReader final : public BatchReader {
 public:
  ArrayReader(const Model& model, std::string_view loss, Dataset data,
              int64_t rows)
      : model_(model), loss_(loss), data_(std::move(data)), rows_(rows) {}

  int64_t rows() const override { return rows_; }

  absl::StatusOr<ops::InputShapes> LargestShapes(int64_t batch) const override {
    return BatchShapes(model_, data_, loss_, batch);
  }

  absl::Status Follow(const PlannedInputs& planned) override {
    for (const ModelTensor& input : planned.inputs) {
      REGATTA_ASSIGN_OR_RETURN(const ArrayRows* array,
                               FindArray(data_, input.name));
      absl::StatusOr<ArrayRows> fitted =
          FitArray(*array, AnyRowsOf(input, *array));
      const std::string subject = Subject(input.name);
      REGATTA_RETURN_IF_ERROR(Annotate(fitted.status(), subject));
      if (input.type.rank() == 0 ||
          input.type.shape[0] != planned.inputs[0].type.shape[0]) {
        return absl::InvalidArgumentError(absl::StrCat(
            subject, " has a row for each sample, but the model takes ",
            input.type.ToString()));
      }
      if (array->type.shape[0] != rows_) {
        return absl::InvalidArgumentError(
            absl::StrCat(subject, " has ", array->type.shape[0], " rows, but '",
                         planned.inputs[0].name, "' has ", rows_));
      }
      columns_.push_back({input.name, *std::move(fitted)});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Batch> Read(absl::Span<const int64_t> rows) const override {
    Batch batch{.samples = std::ssize(rows),
                .rows = {rows.begin(), rows.end()}};
    for (const Column& column : columns_) {
      REGATTA_ASSIGN_OR_RETURN(Tensor tensor, ReadColumn(column, rows));
      batch.arrays.push_back({column.name, std::move(tensor)});
    }
    return batch;
  }

  absl::StatusOr<std::string> Fingerprint() const override {
    constexpr int64_t kChunkBytes = int64_t{1} << 20;
    absl::crc32c_t crc{0};
    for (const Column& column : columns_) {
      const TensorType& type = column.array.type;
      crc = absl::ExtendCrc32c(crc, absl::StrCat(column.name, type.ToString()));
      if (type.byte_size() == 0) continue;
      const int64_t chunk = kChunkBytes / (type.byte_size() / rows_) + 1;
      for (int64_t first = 0; first < rows_; first += chunk) {
        std::vector<int64_t> chosen(std::min(chunk, rows_ - first));
        std::iota(chosen.begin(), chosen.end(), first);
        REGATTA_ASSIGN_OR_RETURN(const Tensor part, ReadColumn(column, chosen));
        crc = absl::ExtendCrc32c(
            crc, std::string_view(part.data<char>(), part.byte_size()));
      }
    }
    return absl::StrCat(rows_, " rows, checksum ", crc);
  }

 private:
  struct Column {
    std::string name;
    ArrayRows array;
  };

  // The planned type, with the sizes open that the model leaves open.
  TensorType AnyRowsOf(const ModelTensor& planned,
                       const ArrayRows& array) const {
    const ModelTensor* declared = FindInput(model_, planned.name);
    Shape shape = declared == nullptr ? Shape(array.type.rank(), kUnknownSize)
                                      : declared->type.shape;
    shape.resize(std::max<size_t>(shape.size(), 1));
    shape[0] = kUnknownSize;
    return {planned.type.dtype, std::move(shape)};
  }

  std::string Subject(const std::string& array) const {
    return absl::StrCat(data_.name, ": '", array, "'");
  }

  absl::StatusOr<Tensor> ReadColumn(const Column& column,
                                    absl::Span<const int64_t> rows) const {
    absl::StatusOr<Tensor> tensor = column.array.read(rows);
    if (tensor.ok()) return tensor;
    return Annotate(tensor.status(), Subject(column.name));
  }

  const Model& model_;
  const std::string loss_;
  const Dataset data_;
  const int64_t rows_;
  std::vector<Column> columns_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchReader>> OpenArrayReader(
    const Model& model, std::string_view loss, const Dataset& data) {
  const std::vector<std::string> names =
      InputNames(model, loss, [](const std::string&) { return false; });
  REGATTA_RETURN_IF_ERROR(CheckHasEnoughArrays(data, names));
  REGATTA_ASSIGN_OR_RETURN(const ArrayRows* first, FindArray(data, names[0]));
  return std::make_unique<ArrayReader>(model, loss, data, first->type.shape[0]);
}

}  // namespace regatta
