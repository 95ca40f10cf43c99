#ifndef REGATTA_OPS_IMPORT_LOWERING_H_
#define REGATTA_OPS_IMPORT_LOWERING_H_

#include <string>
#include <string_view>
#include <vector>

namespace regatta::ops::lowering {

class PaddleOp;

// How one Paddle op, in either format, becomes core ops.
//
//   {"topk(x k)", "top_k,top_k_v2 -> Out Indices", LowerTopK}
//   {"pow(x)", "pow(y=factor)", LowerPow}
//
// Each form starts with the op types that it covers; it is empty if the format
// lacks the op. `lower` asks for inputs and attributes by one set of names,
// which a form gives to PIR's operands in order. `name=a|b` says that here it
// is called `a`, or failing that `b`. Names match without regard to case and
// underscores, and `shape` also finds the slots ShapeTensor and
// ShapeTensorList, so most legacy forms need only their type. After `->` come
// the output slots, in PIR's order; the default is Out.
//
// PIR types are in the dialect pd_op unless they name another.
struct Lowering {
  std::string_view pir;
  std::string_view legacy;
  void (*lower)(PaddleOp&);
};

// A parsed form, for one op type.
struct Form {
  struct Alias {
    std::string_view name;
    std::vector<std::string_view> spellings;
  };

  std::string_view type;  // As the table spells it.
  bool is_pir = false;
  std::vector<std::string_view> operands;
  std::vector<Alias> aliases;
  std::vector<std::string_view> output_slots;
  void (*lower)(PaddleOp&) = nullptr;
};

// Null if there is no lowering. An in-place op has the form of the plain one.
const Form* FindForm(std::string_view op_type);

// The op types that have a form, in order.
std::vector<std::string> FormTypes();

// An op type as users know it: without "pd_op." or "custom_op.".
std::string_view WithoutDialect(std::string_view op_type);

// The families, one to a file.
std::vector<Lowering> ActivationLowerings();
std::vector<Lowering> ArithmeticLowerings();
std::vector<Lowering> ArrayLowerings();
std::vector<Lowering> AttentionLowerings();
std::vector<Lowering> ControlLowerings();
std::vector<Lowering> ConvLowerings();
std::vector<Lowering> CreationLowerings();
std::vector<Lowering> DetectionLowerings();
std::vector<Lowering> DiagonalLowerings();
std::vector<Lowering> EinsumLowerings();
std::vector<Lowering> IndexLowerings();
std::vector<Lowering> JoinLowerings();
std::vector<Lowering> LanguageLowerings();
std::vector<Lowering> LogicLowerings();
std::vector<Lowering> LossLowerings();
std::vector<Lowering> MathLowerings();
std::vector<Lowering> MatmulLowerings();
std::vector<Lowering> NmsLowerings();
std::vector<Lowering> NormLowerings();
std::vector<Lowering> PadLowerings();
std::vector<Lowering> PoolLowerings();
std::vector<Lowering> QuantizeLowerings();
std::vector<Lowering> RandomLowerings();
std::vector<Lowering> RearrangeLowerings();
std::vector<Lowering> ReduceLowerings();
std::vector<Lowering> ResizeLowerings();
std::vector<Lowering> RnnLowerings();
std::vector<Lowering> SampleLowerings();
std::vector<Lowering> ScanLowerings();
std::vector<Lowering> SelectionLowerings();
std::vector<Lowering> ShapeLowerings();
std::vector<Lowering> SliceLowerings();

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_LOWERING_H_
