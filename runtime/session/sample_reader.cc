#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/base/stop.h"
#include "framework/io/fit_array.h"
#include "runtime/session/batch_reader.h"
#include "runtime/session/batch_shapes.h"
#include "runtime/session/packing.h"
#include "runtime/session/padding.h"
#include "runtime/session/token_row.h"

namespace regatta {
namespace {

// The lowest and the highest of an array's integers, each with its row.
struct Extremes {
  void Note(const Tensor& array, int64_t row) {
    if (array.dtype() != DataType::kInt64 &&
        array.dtype() != DataType::kInt32) {
      return;
    }
    for (const int64_t value : array.ToInts()) {
      if (value < lowest.first && value != kIgnoredLabel) lowest = {value, row};
      if (value > highest.first) highest = {value, row};
    }
  }

  std::pair<int64_t, int64_t> lowest;
  std::pair<int64_t, int64_t> highest;
};

class SampleReader final : public BatchReader {
 public:
  SampleReader(const Model& model, std::string_view loss, Dataset data,
               Samples samples)
      : model_(model),
        data_(std::move(data)),
        samples_(std::move(samples)),
        labels_(LabelsOf(model, loss)),
        has_token_loss_(HasTokenLoss(model, loss)) {}

  // Reads every row.
  absl::Status Survey(std::string_view loss) {
    REGATTA_ASSIGN_OR_RETURN(const Sample first, ReadSample(data_, 0));
    names_ = InputNames(model_, loss, [&](const std::string& name) {
      return first.contains(name);
    });
    extremes_.resize(names_.size());
    std::map<std::vector<Shape>, int> known;
    for (int64_t row = 0; row < rows(); ++row) {
      if (StopRequested()) return absl::CancelledError("interrupted");
      REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> arrays, ReadRow(row));
      std::vector<Shape> shapes;
      for (const Tensor& array : arrays) {
        extremes_[shapes.size()].Note(array, row);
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
  int SizesOf(int64_t row) const override { return pads_ ? 0 : sizes_[row]; }
  bool has_one_size() const override { return pads_ || shapes_.size() == 1; }

  // A short batch is planned for as a whole one, which microbatches divide.
  absl::StatusOr<ops::InputShapes> LargestShapes(int64_t batch) const override {
    const std::vector<Shape>& shapes = *std::ranges::max_element(
        shapes_, {}, [&](const std::vector<Shape>& row) {
          int64_t elements = 0;
          for (const Shape& shape : row) elements += NumElements(shape);
          // Follow names the line of labels that do not suit their tokens.
          return std::pair(CanPad(row), elements);
        });
    ops::InputShapes largest;
    for (size_t i = 0; i < names_.size(); ++i) {
      Shape& shape = largest[names_[i]] = shapes[i];
      shape[0] = batch;
      if (CanPad(shapes)) shape[1] = std::max(shape[1], SavedLength());
      REGATTA_RETURN_IF_ERROR(Annotate(
          CheckShape(shape), absl::StrCat("a batch of '", names_[i], "'")));
    }
    return largest;
  }

  absl::Status Follow(const PlannedInputs& planned) override {
    for (size_t i = 0; i < names_.size(); ++i) {
      const auto bound = planned.bounds.find(names_[i]);
      if (bound == planned.bounds.end()) continue;
      const auto& [lowest, highest] = extremes_[i];
      if (lowest.first < 0) suspects_.insert(lowest.second);
      if (highest.first >= bound->second) suspects_.insert(highest.second);
    }
    REGATTA_RETURN_IF_ERROR(ChoosePadding(planned));
    const ModelTensor& last = planned.inputs.back();
    if (FindInput(model_, last.name) != nullptr) return absl::OkStatus();
    labels_dtype_ = last.type.dtype;
    return IsFloat(last.type.dtype) ? absl::OkStatus() : as_classes_;
  }

  absl::Status CheckBatches(int64_t batch) const override {
    if (has_one_size()) return absl::OkStatus();
    for (int64_t row = 0; row < rows(); ++row) {
      REGATTA_RETURN_IF_ERROR(CheckSameSizes(row - row % batch, row));
    }
    if (SavedBatch(model_) == 0 || rows() % batch == 0) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        data_.PlaceOfRow(rows() - rows() % batch), " starts a last batch of ",
        rows() % batch, ", but the model was saved for batches of ", batch,
        "; add or remove rows, or save it with None as the first size"));
  }

  absl::StatusOr<Batch> Read(absl::Span<const int64_t> rows) const override {
    Batch batch{.samples = std::ssize(rows)};
    if (samples_.lines != nullptr) batch.file = data_.name;
    for (const int64_t row : rows) {
      if (!pads_) REGATTA_RETURN_IF_ERROR(CheckSameSizes(rows[0], row));
      REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> arrays, ReadRow(row));
      for (size_t i = 0; i < arrays.size(); ++i) {
        const Tensor& own = arrays[i];
        if (own.shape() != shapes_[sizes_[row]][i]) {
          return absl::FailedPreconditionError(
              absl::StrCat(data_.PlaceOfRow(row), " has changed"));
        }
        if (batch.rows.empty()) {
          batch.arrays.push_back({names_[i], NewArray(i, own.type(), rows)});
        }
        Tensor& all = batch.arrays[i].tensor;
        const int64_t stride = all.byte_size() / batch.samples;
        std::copy_n(own.bytes(), own.byte_size(),
                    all.bytes() + std::ssize(batch.rows) * stride);
      }
      batch.rows.push_back(samples_.lines == nullptr ? row
                                                     : (*samples_.lines)[row]);
    }
    return batch;
  }

  std::vector<int64_t> SuspectRows() const override {
    return {suspects_.begin(), suspects_.end()};
  }

  absl::StatusOr<std::string> Fingerprint() const override {
    return absl::StrCat(rows(), " rows, checksum ", crc_);
  }

 private:
  // The tokens that a model with a token loss takes in a row, or 0 for any.
  int64_t SavedLength() const {
    if (!has_token_loss_) return 0;
    for (const ModelTensor& input : model_.inputs) {
      if (input.name != labels_) {
        return std::max<int64_t>(input.type.shape[1], 0);
      }
    }
    return 0;
  }

  // Whether a row has a label for each token.
  bool CanPad(const std::vector<Shape>& row) const {
    return has_token_loss_ && row[0] == row[1];
  }

  absl::Status ChoosePadding(const PlannedInputs& planned) {
    if (planned.is_causal == nullptr) return absl::OkStatus();
    const auto is_short = [&](int kind) {
      return shapes_[kind][0].size() == 2 &&
             shapes_[kind][0][1] < SavedLength();
    };
    const auto first_short = std::ranges::find_if(sizes_, is_short);
    if (shapes_.size() == 1 && first_short == sizes_.end()) {
      return absl::OkStatus();
    }
    const auto place = [&](auto row) {
      return data_.PlaceOfRow(row - sizes_.begin());
    };
    const auto odd = std::ranges::find_if(
        sizes_, [&](int kind) { return !CanPad(shapes_[kind]); });
    if (planned.is_causal()) {
      pads_ = odd == sizes_.end();
      planned_length_ = planned.inputs[0].type.shape[1];
      // Labels that are soft, or in a column, have another dimension.
      if (!pads_ && shapes_[*odd][0].size() == shapes_[*odd][1].size()) {
        return absl::InvalidArgumentError(absl::StrCat(
            place(odd), ": '", names_[1], "' has length ", shapes_[*odd][1][1],
            ", but '", names_[0], "' has ", shapes_[*odd][0][1]));
      }
    }
    if (pads_ || first_short == sizes_.end()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(place(first_short), ": '", names_[0], "' has length ",
                     shapes_[*first_short][0][1], ", but the model takes ",
                     SavedLength(), ", and padding could change its loss"));
  }

  // For input `index` of these rows, of which the first has `type`.
  Tensor NewArray(size_t index, TensorType type,
                  absl::Span<const int64_t> rows) const {
    type.shape[0] = std::ssize(rows);
    if (!pads_) return Tensor(std::move(type));
    int64_t longest = std::max<int64_t>(SavedLength(), 1);
    for (const int64_t row : rows) {
      longest = std::max(longest, shapes_[sizes_[row]][index][1]);
    }
    // The model may have no more positions than it was planned with.
    type.shape[1] =
        std::max(longest, std::min(BucketLength(longest), planned_length_));
    return Tensor::Full(type, names_[index] == labels_ ? kIgnoredLabel : 0);
  }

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
    for (const ModelTensor& input : model_.optional_inputs) {
      if (sample.contains(input.name) &&
          std::ranges::count(names_, input.name) == 0) {
        return absl::InvalidArgumentError(
            absl::StrCat(data_.PlaceOfRow(row), " has '", input.name, "', but ",
                         data_.NameOfRow(0), " does not"));
      }
    }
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
        if (wanted.rank() == 2 && own.rank() == 1 && shape[1] < SavedLength()) {
          wanted.shape[1] = kUnknownSize;
        }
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
        " of the same batch. Padding could change this model's loss, so order "
        "the rows to give each batch one size, or use --batch=1"));
  }

  const Model& model_;
  const Dataset data_;
  const Samples samples_;
  const std::string labels_;
  const bool has_token_loss_;
  std::vector<std::string> names_;

  std::vector<std::vector<Shape>> shapes_;  // Of each kind of row, by name.
  std::vector<int> sizes_;                  // Each row's index into those.
  absl::crc32c_t crc_{0};

  std::vector<Extremes> extremes_;  // By name.
  std::set<int64_t> suspects_;

  bool pads_ = false;
  int64_t planned_length_ = 0;

  // Only the plan says whether the labels are classes.
  absl::Status as_classes_;
  std::optional<DataType> labels_dtype_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchReader>> OpenSampleReader(
    const Model& model, std::string_view loss, const Dataset& data) {
  auto reader = std::make_unique<SampleReader>(
      model, loss, data, data.samples.value_or(Samples()));
  REGATTA_RETURN_IF_ERROR(reader->Survey(loss));
  return reader;
}

}  // namespace regatta
