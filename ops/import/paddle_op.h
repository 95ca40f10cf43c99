#ifndef REGATTA_OPS_IMPORT_PADDLE_OP_H_
#define REGATTA_OPS_IMPORT_PADDLE_OP_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ops/import/arguments.h"
#include "ops/import/lowering.h"
#include "ops/import/value.h"

namespace regatta {
class OpDesc;
}  // namespace regatta

namespace regatta::ops::lowering {

class Walker;

// One op of either format, as a lowering sees it.
//
// An argument may be an attribute in one file and a tensor in another, so each
// reader takes both. One that needs the number now fails if it depends on the
// data, and the op is lowered again in a later segment, when it is known.
// Fallbacks stand in for attributes that older programs lack.
//
// Reading an argument accounts for it. Any that is left over makes the import
// fail, unless it cannot change the result.
//
// A reader that fails returns a stand-in, so check ok() before indexing or
// dividing by what it gave.
class PaddleOp {
 public:
  PaddleOp(Walker& walker, const OpDesc& desc, const Form& form);

  // As its form spells it, such as "add" or "elementwise_add".
  std::string_view type() const { return form_.type; }
  bool is_pir() const { return form_.is_pir; }
  const OpDesc& desc() const { return desc_; }
  Walker& walker() const { return walker_; }
  ValueBuilder& builder() const;

  bool Has(std::string_view name);
  bool IsTensor(std::string_view name);
  // Accounts for arguments that do not affect the result.
  void Ignore(std::initializer_list<std::string_view> names);

  Value Input(std::string_view name);
  std::optional<Value> OptionalInput(std::string_view name);
  // The vars of a slot, or the items of a PIR vector: at least one.
  Values Inputs(std::string_view name);
  // The same, or the items of a tensor array. There may be none.
  Values List(std::string_view name);
  // Those of every slot or operand, in order. There may be none.
  Values AllInputs();

  // A scalar of type `dtype`, which may depend on the data.
  Value Number(std::string_view name, DataType dtype, double fallback = 0);
  // The elements of a list attribute, as a vector of type `dtype`.
  Value Numbers(std::string_view name, DataType dtype);

  bool Bool(std::string_view name, bool fallback = false);
  int64_t Int(std::string_view name, int64_t fallback = 0);
  double Float(std::string_view name, double fallback = 0);
  std::string String(std::string_view name, std::string_view fallback = "");
  // One of `choices`. The first is the fallback.
  std::string_view Choice(std::string_view name,
                          std::initializer_list<std::string_view> choices);
  // An undefined type also gives the fallback.
  DataType Type(std::string_view name, DataType fallback);
  // These are empty if the argument is absent.
  Ints IntList(std::string_view name);
  std::vector<double> FloatList(std::string_view name);

  // A size, stride or the like, from `least` to kMaxSize, so that the product
  // of two cannot overflow. An absent one is `least`.
  static constexpr int64_t kMaxSize = (int64_t{1} << 31) - 1;
  int64_t Size(std::string_view name, int64_t least = 1);
  // Exactly `count` of them, even on failure. One stands for all.
  Ints Sizes(std::string_view name, int64_t count, int64_t least = 1);

  // In [0, rank), though the file may count from the end. As in Paddle, a
  // scalar has an axis 0.
  int64_t Axis(std::string_view name, int64_t rank, int64_t fallback);
  Ints Axes(std::string_view name, int64_t rank);

  // The op's `is_test`. In training, ProgramToTrain has set it.
  bool IsTest(bool fallback = false);

  // Whether `data_format` puts the channels last.
  bool ChannelsLast();

  // Outputs are numbered as PIR's results are.
  void Set(Value value, size_t output = 0);
  void SetList(const Values& values, size_t output = 0);
  // Any var, even to a list.
  void SetVar(std::string_view var, Values values);
  bool HasOutput(size_t output) const {
    return !arguments_.OutputVars(output).empty();
  }
  // Whether anything reads the output.
  bool Needs(size_t output) const;
  // The dtype that the file declares for the first output.
  DataType DeclaredType(DataType fallback) const;
  // The name of the first output.
  std::string_view name() const;

  bool ok() const { return builder().ok(); }
  // Fails with `message` unless `condition` holds, and returns ok().
  bool Require(bool condition, std::string_view message);
  bool RequireRank(Value x, int64_t least, int64_t most);
  // Fails because this argument's value is not implemented.
  void Refuse(std::string_view name);

  // Runs the lowering, checks for leftovers, and binds the output vars.
  void Lower();

 private:
  Value Widen(Value value);
  Values Read(const Argument& argument);
  std::vector<Tensor> ReadConstants(const Argument& argument);
  template <typename T>
  T Convert(const Argument& argument);
  int64_t NormalizeAxis(std::string_view name, int64_t axis, int64_t rank);

  Walker& walker_;
  const OpDesc& desc_;
  const Form& form_;
  Arguments arguments_;
  // The half that inputs had, if the op reads them as float32.
  std::optional<DataType> widened_from_;
  // Bound only at the end, since an op may write a var that it reads.
  std::vector<std::pair<std::string, Values>> results_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_PADDLE_OP_H_
