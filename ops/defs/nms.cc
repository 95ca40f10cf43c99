#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iterator>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "framework/base/status_macros.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

constexpr int64_t kBoxSize = 4;
constexpr int64_t kRowSize = 2 + kBoxSize;
constexpr ir::Attr::Kind kFloat = ir::Attr::Kind::kFloat;

enum class Method : uint8_t { kGreedy, kMatrix };

// Along `axis`. It is negative if they are apart.
template <typename T>
T CommonLength(const T* a, const T* b, int axis) {
  return std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]);
}

// Intersection over union. Boxes in pixels include their far edges, which makes
// `edge` 1.
template <typename T>
T Overlap(const T* a, const T* b, T edge) {
  if (b[0] > a[2] || b[2] < a[0] || b[1] > a[3] || b[3] < a[1]) return 0;
  const auto area = [edge](const T* box) -> T {
    if (box[2] < box[0] || box[3] < box[1]) return 0;
    return (box[2] - box[0] + edge) * (box[3] - box[1] + edge);
  };
  const T both =
      (CommonLength(a, b, 0) + edge) * (CommonLength(a, b, 1) + edge);
  return both / (area(a) + area(b) - both);
}

template <typename T>
void MarkKept(const Tensor& boxes, T threshold, bool* keep) {
  const auto area = [](const T* box) {
    return (box[2] - box[0]) * (box[3] - box[1]);
  };
  for (int64_t i = 0; i < boxes.shape()[0]; ++i) {
    const T* a = boxes.data<T>() + i * kBoxSize;
    keep[i] = true;
    for (int64_t j = 0; j < i && keep[i]; ++j) {
      if (!keep[j]) continue;
      const T* b = boxes.data<T>() + j * kBoxSize;
      const T both = std::max<T>(CommonLength(a, b, 0), 0) *
                     std::max<T>(CommonLength(a, b, 1), 0);
      keep[i] = !(both / (area(a) + area(b) - both) > threshold);
    }
  }
}

// Boxes that often overlap, and are never flat.
Tensor ExampleBoxes(ExampleSource& source, DataType dtype, Shape shape) {
  shape.push_back(kBoxSize);
  const TensorType type{dtype, shape};
  std::vector<double> corners = source.Data(type, 0, 2).ToDoubles();
  for (size_t i = 0; i < corners.size(); ++i) {
    if (i % kBoxSize >= 2) corners[i] += 2.5;
  }
  return Tensor::FromDoubles(type, corners);
}

OpDef Nms() {
  OpDef def{.type = "nms", .summary = "Drops boxes that overlap earlier ones"};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kFloats));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"threshold", kFloat}}));
    const int64_t count = inputs[0].shape.empty() ? 0 : inputs[0].shape[0];
    REGATTA_RETURN_IF_ERROR(
        CheckOperandShape("the boxes", inputs[0], {count, kBoxSize}));
    return OneResult(DataType::kBool, {count});
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      MarkKept(inputs[0], static_cast<T>(attrs.Float("threshold")),
               outputs[0].data<bool>());
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const int64_t count = source.Size();
    return OpExample{{ExampleBoxes(source, source.FloatType(), {count})},
                     {{"threshold", 0.5}}};
  };
  return def;
}

// A negative `top_k` is no limit.
int64_t AtMost(int64_t count, int64_t top_k) {
  return top_k < 0 ? count : std::min(count, top_k);
}

template <typename T>
struct Detection {
  T score;
  int64_t label;
  int64_t index;
  const T* box;
};

template <typename T>
using Detections = std::vector<Detection<T>>;

// Equal scores keep the order of class and index.
template <typename T>
void KeepBest(Detections<T>& detections, int64_t top_k) {
  const auto end = detections.begin() + AtMost(std::ssize(detections), top_k);
  const auto rank = [](const Detection<T>& item) {
    return std::tuple(-item.score, item.label, item.index);
  };
  std::ranges::nth_element(detections, end, {}, rank);
  detections.erase(end, detections.end());
  std::ranges::sort(detections, {}, rank);
}

// These take one class's candidates, best first, and append what they keep.
template <typename T>
void SuppressGreedily(const ir::Attrs& attrs, const Detections<T>& candidates,
                      Detections<T>& kept) {
  const T edge = attrs.Bool("normalized") ? 0 : 1;
  const auto eta = static_cast<T>(attrs.Float("eta"));
  auto threshold = static_cast<T>(attrs.Float("nms_threshold"));
  const int64_t first = std::ssize(kept);
  // No later one could be among the image's best.
  const int64_t most = AtMost(std::ssize(candidates), attrs.Int("keep_top_k"));
  for (const Detection<T>& candidate : candidates) {
    if (std::ssize(kept) - first == most) break;
    const auto is_apart = [&](const Detection<T>& other) {
      return Overlap(candidate.box, other.box, edge) <= threshold;
    };
    if (!std::all_of(kept.begin() + first, kept.end(), is_apart)) continue;
    kept.push_back(candidate);
    if (eta < 1 && threshold > 0.5) threshold *= eta;
  }
}

template <typename T>
void DecayScores(const ir::Attrs& attrs, const Detections<T>& candidates,
                 Detections<T>& kept) {
  const T edge = attrs.Bool("normalized") ? 0 : 1;
  const auto sigma = static_cast<T>(attrs.Float("sigma"));
  const auto threshold = static_cast<T>(attrs.Float("post_threshold"));
  const bool gaussian = attrs.Bool("use_gaussian");
  // Of each candidate with those before it.
  std::vector<T> largest(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) {
    T decay = 1;
    for (size_t j = 0; j < i; ++j) {
      const T overlap = Overlap(candidates[i].box, candidates[j].box, edge);
      largest[i] = std::max(largest[i], overlap);
      const T squares = largest[j] * largest[j] - overlap * overlap;
      decay =
          std::min<T>(decay, gaussian ? std::exp(squares * sigma)
                                      : (1.0 - overlap) / (1.0 - largest[j]));
    }
    Detection<T> decayed = candidates[i];
    decayed.score *= decay;
    if (decayed.score > threshold) kept.push_back(decayed);
  }
}

template <typename T>
Detections<T> Detect(Method method, const ir::Attrs& attrs, Inputs inputs,
                     int64_t image) {
  const int64_t box_sets = inputs[0].shape()[1];
  const int64_t classes = inputs[1].shape()[1];
  const int64_t count = inputs[1].shape()[2];
  const auto threshold = static_cast<T>(attrs.Float("score_threshold"));
  Detections<T> kept;
  Detections<T> candidates;
  for (int64_t label = 0; label < classes; ++label) {
    if (label == attrs.Int("background")) continue;
    const T* scores = inputs[1].data<T>() + (image * classes + label) * count;
    const T* boxes = inputs[0].data<T>() +
                     (image * box_sets + label % box_sets) * count * kBoxSize;
    candidates.clear();
    for (int64_t i = 0; i < count; ++i) {
      if (scores[i] > threshold) {
        candidates.push_back({scores[i], label, i, boxes + i * kBoxSize});
      }
    }
    KeepBest(candidates, attrs.Int("nms_top_k"));
    (method == Method::kGreedy ? SuppressGreedily<T>
                               : DecayScores<T>)(attrs, candidates, kept);
  }
  KeepBest(kept, attrs.Int("keep_top_k"));
  if (method == Method::kGreedy) {
    const bool by_index = attrs.Bool("by_index");
    std::ranges::stable_sort(kept, {}, [&](const Detection<T>& item) {
      return std::tuple(item.label, by_index ? item.index : 0);
    });
  }
  return kept;
}

template <typename T>
void DetectInAll(Method method, const ir::Attrs& attrs, Inputs inputs,
                 Outputs outputs) {
  std::fill_n(outputs[0].data<T>(), outputs[0].num_elements(), 0);
  std::fill_n(outputs[1].data<int64_t>(), outputs[1].num_elements(), 0);
  for (int64_t image = 0; image < outputs[2].num_elements(); ++image) {
    const Detections<T> detections = Detect<T>(method, attrs, inputs, image);
    outputs[2].data<int64_t>()[image] = std::ssize(detections);
    int64_t place = image * outputs[1].shape()[1];
    for (const auto& [score, label, index, box] : detections) {
      T* row = outputs[0].data<T>() + place * kRowSize;
      row[0] = static_cast<T>(label);
      row[1] = score;
      std::copy_n(box, kBoxSize, row + 2);
      outputs[1].data<int64_t>()[place++] = index;
    }
  }
}

absl::Status CheckDetectionAttrs(Method method, const ir::Attrs& attrs) {
  const bool greedy = method == Method::kGreedy;
  return CheckAttrs(attrs,
                    {{"score_threshold", kFloat},
                     {"nms_top_k"},
                     {"keep_top_k"},
                     {"background"},
                     {"normalized"},
                     {greedy ? "nms_threshold" : "post_threshold", kFloat},
                     {greedy ? "eta" : "sigma", kFloat},
                     greedy ? Optional("by_index") : AttrSpec{"use_gaussian"}});
}

Inferred InferDetections(Method method, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 2, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckDetectionAttrs(method, attrs));
  const Shape& shape = inputs[1].shape;
  if (shape.size() != 3) return Refuse("the scores need 3 dimensions");
  const bool shared = inputs[0].rank() > 1 && inputs[0].shape[1] == 1;
  REGATTA_RETURN_IF_ERROR(
      CheckOperandShape("the boxes", inputs[0],
                        {shape[0], shared ? 1 : shape[1], shape[2], kBoxSize}));
  const int64_t most =
      AtMost(shape[1] * AtMost(shape[2], attrs.Int("nms_top_k")),
             attrs.Int("keep_top_k"));
  return std::vector<TensorType>{{inputs[0].dtype, {shape[0], most, kRowSize}},
                                 {DataType::kInt64, {shape[0], most}},
                                 {DataType::kInt64, {shape[0]}}};
}

// Only the images can be split.
Signature ByImage(const OpView& op) {
  Signature signature;
  const int images = signature.AddFactor(op.inputs[0].shape[0]);
  const auto add = [&](Types types, std::vector<TensorFactors>& tensors) {
    for (const TensorType& type : types) {
      TensorFactors& dims = tensors.emplace_back(AddFactors(
          signature, Sizes(type.shape).subspan(1), FactorKind::kWhole));
      dims.insert(dims.begin(), DimFactors{images});
    }
  };
  add(op.inputs, signature.operands);
  add(op.outputs, signature.results);
  return signature;
}

OpExample DetectionExample(Method method, ExampleSource& source) {
  const DataType dtype = source.FloatType();
  const int64_t images = source.Size(5);
  const int64_t classes = source.Int(1, 3);
  const int64_t count = source.Size(7);
  const int64_t box_sets = source.Bool() ? 1 : classes;
  OpExample example{{ExampleBoxes(source, dtype, {images, box_sets, count}),
                     source.Data({dtype, {images, classes, count}}, 0, 1)},
                    {{"score_threshold", 0.25},
                     {"nms_top_k", source.Pick({-1, 3})},
                     {"keep_top_k", source.Pick({-1, 4})},
                     {"background", source.Int(-1, 0)},
                     {"normalized", source.Bool()}}};
  const bool greedy = method == Method::kGreedy;
  example.attrs.Set(greedy ? "nms_threshold" : "post_threshold",
                    greedy ? 0.6 : 0.1);
  example.attrs.Set(greedy ? "eta" : "sigma", source.Pick({0.9, 1.0}));
  example.attrs.Set(greedy ? "by_index" : "use_gaussian", source.Bool());
  return example;
}

OpDef Detector(const char* type, const char* summary, Method method) {
  OpDef def{.type = type, .summary = summary};
  def.infer = std::bind_front(InferDetections, method);
  def.signature = ByImage;
  def.evaluate = [method](const ir::Attrs& attrs, Inputs inputs,
                          Outputs outputs) {
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      DetectInAll<T>(method, attrs, inputs, outputs);
    });
    return absl::OkStatus();
  };
  def.example = std::bind_front(DetectionExample, method);
  return def;
}

}  // namespace

// Floats. A box is x1, y1, x2, y2.
//
// nms(boxes; threshold) -> bool [M]
//   For each of [M, 4], whether it overlaps no earlier box that is kept by more
//   than `threshold`, as intersection over union.
// multiclass_nms(boxes, scores; score_threshold, nms_top_k, keep_top_k,
//     background, normalized, nms_threshold, eta, [by_index])
// matrix_nms(boxes, scores; score_threshold, nms_top_k, keep_top_k,
//     background, normalized, post_threshold, use_gaussian, sigma)
//   Paddle's ops of those names, for each image. Boxes are [N, 1 or C, M, 4]
//   and scores [N, C, M]. They give rows [N, K, 6] of class, score and box;
//   int64 [N, K], which of the M each is; and int64 [N], how many are in use. A
//   top_k of -1 is no limit. With `by_index`, a class's rows are in order of
//   index.
std::vector<OpDef> NmsOps() {
  return {
      Nms(),
      Detector("multiclass_nms", "Keeps each image's best separate boxes",
               Method::kGreedy),
      Detector("matrix_nms", "Lowers the scores of boxes that overlap",
               Method::kMatrix),
  };
}

}  // namespace regatta::ops
