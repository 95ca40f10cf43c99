#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/base/stop.h"
#include "framework/io/fit_array.h"
#include "runtime/session/batch_reader.h"
#include "runtime/session/batch_shapes.h"

namespace regatta {
namespace {

class SampleReader final : public BatchReader {
 public:
  SampleReader(const Model& model, Dataset data, Samples samples)
      : model_(model), data_(std::move(data)), samples_(std::move(samples)) {}

  // Reads every row.
  absl::Status Survey(std::string_view loss) {
    REGATTA_ASSIGN_OR_RETURN(const Sample first, ReadSample(data_, 0));
    names_ = InputNames(model_, loss, [&](const std::string& name) {
      return first.contains(name);
    });
    std::map<std::vector<Shape>, int> known;
    for (int64_t row = 0; row < rows(); ++row) {
      if (StopRequested()) return absl::CancelledError("interrupted");
      REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> arrays, ReadRow(row));
      std::vector<Shape> shapes;
      for (const Tensor& array : arrays) {
        shapes.push_back(array.shape());
        crc_ = absl::ExtendCrc32c(crc_, array.type().ToString());
        crc_ = absl::ExtendCrc32c(
            crc_, std::string_view(array.data<char>(), array.byte_size()));
      }
      const auto [entry, is_new] =
          known.try_emplace(shapes, static_cast<int>(shapes_.size()));
      if (is_new) shapes_.push_back(std::move(shapes));
      sizes_.push_back(entry->second);
      if (as_classes_.ok() && FindInput(model_, names_.back()) == nullptr) {
        as_classes_ = Fit(row, names_.back(), arrays.back(),
                          {DataType::kInt64, arrays.back().shape()})
                          .status();
      }
    }
    return absl::OkStatus();
  }

  int64_t rows() const override { return samples_.count; }
  int SizesOf(int64_t row) const override { return sizes_[row]; }
  bool has_one_size() const override { return shapes_.size() == 1; }

  absl::StatusOr<ops::InputShapes> LargestShapes(int64_t batch) const override {
    ops::InputShapes largest;
    int64_t most = -1;
    for (int64_t first = 0; first < rows(); first += batch) {
      const int64_t end = std::min(first + batch, rows());
      for (int64_t row = first; row < end; ++row) {
        REGATTA_RETURN_IF_ERROR(CheckSameSizes(first, row));
      }
      // A short batch is planned for as a whole one, which microbatches divide.
      const std::vector<Shape>& shapes = shapes_[sizes_[first]];
      int64_t elements = 0;
      for (const Shape& shape : shapes) elements += NumElements(shape);
      if (elements <= most) continue;
      most = elements;
      for (size_t i = 0; i < names_.size(); ++i) {
        Shape& shape = largest[names_[i]] = shapes[i];
        shape[0] = batch;
        REGATTA_RETURN_IF_ERROR(Annotate(
            CheckShape(shape), absl::StrCat("a batch of '", names_[i], "'")));
      }
    }
    return largest;
  }

  absl::Status Follow(const PlannedInputs& planned) override {
    const ModelTensor& last = planned.inputs.back();
    if (FindInput(model_, last.name) != nullptr) return absl::OkStatus();
    labels_dtype_ = last.type.dtype;
    return IsFloat(last.type.dtype) ? absl::OkStatus() : as_classes_;
  }

  absl::StatusOr<Batch> Read(absl::Span<const int64_t> rows) const override {
    Batch batch{.samples = std::ssize(rows)};
    if (samples_.lines != nullptr) batch.file = data_.name;
    for (const int64_t row : rows) {
      REGATTA_RETURN_IF_ERROR(CheckSameSizes(rows[0], row));
      REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> arrays, ReadRow(row));
      for (size_t i = 0; i < arrays.size(); ++i) {
        const Tensor& own = arrays[i];
        if (own.shape() != shapes_[sizes_[row]][i]) {
          return absl::FailedPreconditionError(
              absl::StrCat(data_.PlaceOfRow(row), " has changed"));
        }
        if (batch.rows.empty()) {
          TensorType type = own.type();
          type.shape[0] = batch.samples;
          batch.arrays.push_back({names_[i], Tensor(std::move(type))});
        }
        std::copy_n(own.bytes(), own.byte_size(),
                    batch.arrays[i].tensor.bytes() +
                        std::ssize(batch.rows) * own.byte_size());
      }
      batch.rows.push_back(samples_.lines == nullptr ? row
                                                     : (*samples_.lines)[row]);
    }
    return batch;
  }

  absl::StatusOr<std::string> Fingerprint() const override {
    return absl::StrCat(rows(), " rows, checksum ", crc_);
  }

 private:
  absl::StatusOr<Tensor> Fit(int64_t row, const std::string& name,
                             const Tensor& array,
                             const TensorType& wanted) const {
    const absl::StatusOr<ArrayRows> fitted = FitArray(RowsOf(array), wanted);
    absl::StatusOr<Tensor> tensor =
        fitted.ok() ? fitted->read_all() : fitted.status();
    if (tensor.ok()) return tensor;
    return Annotate(tensor.status(),
                    absl::StrCat(data_.PlaceOfRow(row), ": '", name, "'"));
  }

  // As a batch of one. Before Follow, labels have the dtype that they came in.
  absl::StatusOr<std::vector<Tensor>> ReadRow(int64_t row) const {
    REGATTA_ASSIGN_OR_RETURN(const Sample sample, ReadSample(data_, row));
    std::vector<Tensor> arrays;
    for (const std::string& name : names_) {
      REGATTA_ASSIGN_OR_RETURN(const Tensor own,
                               FindInSample(data_, row, sample, name));
      Shape shape = own.shape();
      shape.insert(shape.begin(), 1);
      TensorType wanted{labels_dtype_.value_or(own.dtype()), shape};
      if (const ModelTensor* declared = FindInput(model_, name)) {
        wanted = declared->type;
        wanted.shape.resize(std::max(wanted.rank(), 1));
        wanted.shape[0] = kUnknownSize;
      }
      REGATTA_ASSIGN_OR_RETURN(arrays.emplace_back(),
                               Fit(row, name, own.Reshaped(shape), wanted));
    }
    return arrays;
  }

  absl::Status CheckSameSizes(int64_t row, int64_t other) const {
    if (sizes_[row] == sizes_[other]) return absl::OkStatus();
    const std::vector<Shape>& shapes = shapes_[sizes_[row]];
    const auto [one, another] =
        std::ranges::mismatch(shapes, shapes_[sizes_[other]]);
    const auto sizes = [](const Shape& shape) {
      return ShapeToString(absl::MakeConstSpan(shape).subspan(1));
    };
    return absl::InvalidArgumentError(absl::StrCat(
        data_.PlaceOfRow(other), ": '", names_[one - shapes.begin()],
        "' has size ", sizes(*another), ", but ", sizes(*one), " in ",
        data_.NameOfRow(row),
        " of the same batch. Padding would change this model's loss, so order "
        "the rows to give each batch one size, or use --batch=1"));
  }

  const Model& model_;
  const Dataset data_;
  const Samples samples_;
  std::vector<std::string> names_;

  std::vector<std::vector<Shape>> shapes_;  // Of each kind of row, by name.
  std::vector<int> sizes_;                  // Each row's index into those.
  absl::crc32c_t crc_{0};

  // Only the plan says whether the labels are classes.
  absl::Status as_classes_;
  std::optional<DataType> labels_dtype_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchReader>> OpenSampleReader(
    const Model& model, std::string_view loss, const Dataset& data) {
  auto reader = std::make_unique<SampleReader>(
      model, data, data.samples.value_or(Samples()));
  REGATTA_RETURN_IF_ERROR(reader->Survey(loss));
  return reader;
}

}  // namespace regatta
