#ifndef REGATTA_OPS_DEFS_GRADIENT_H_
#define REGATTA_OPS_DEFS_GRADIENT_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"

// What OpDef::gradient is written in:
//
//   def.gradient = [](GradientContext& op) {
//     op.Add(0, op.gradient() * op.output());  // Of exp.
//   };
//
// Nothing here returns a status. The first error sticks, and from then on terms
// are scalar stand-ins.

namespace regatta::ops {

class GradientContext;

// A value of the forward or of the backward pass.
struct Term {
  const TensorType& type() const;
  DataType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }

  // A scalar of this term's dtype.
  Term Like(double number) const;

  GradientContext* context;
  int32_t id;
};

// One op that is being differentiated. At least one of its operands needs a
// gradient, at least one of its results has one, and those have elements.
class GradientContext {
 public:
  virtual ~GradientContext() = default;

  virtual const ir::Attrs& attrs() const = 0;
  virtual size_t num_inputs() const = 0;

  // Training keeps whichever of these an emitted op reads until the backward
  // pass. Looking at their types is free.
  virtual Term input(size_t index) = 0;
  Term output(size_t index = 0) { return Result(index); }

  // Of a float result. Zeros if the loss does not depend on it.
  Term gradient(size_t index = 0) { return ResultGradient(index); }

  virtual bool Needs(size_t input) const = 0;

  // Adds to an operand's gradient, if it needs one. `term` is summed over the
  // dimensions that the operand was broadcast along, broadcast along those
  // that it lacks, and cast. What nothing uses in the end is dropped.
  virtual void Add(size_t input, Term term) = 0;

  // The same, for the part of the operand from `start` along `axis`.
  virtual void AddPart(size_t input, int64_t axis, int64_t start,
                       Term term) = 0;

  // Any registered op. Gives its first result.
  virtual Term Emit(std::string_view type, absl::Span<const Term> inputs,
                    ir::Attrs attrs) = 0;
  Term Emit(std::string_view type, absl::Span<const Term> inputs) {
    return Emit(type, inputs, {});
  }

  // An op that has `count` results.
  virtual std::vector<Term> EmitMany(std::string_view type,
                                     absl::Span<const Term> inputs,
                                     ir::Attrs attrs, int count) = 0;

  // The reference stays valid for as long as the context.
  virtual const TensorType& TypeOf(Term term) const = 0;

 private:
  virtual Term Result(size_t index) = 0;
  virtual Term ResultGradient(size_t index) = 0;
};

// A term, or a number that takes the dtype of the term beside it.
class TermOrNumber {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  TermOrNumber(Term term) : term_(term) {}
  TermOrNumber(double number) : number_(number) {}
  // NOLINTEND(google-explicit-constructor)

  Term Beside(const TermOrNumber& other) const;

 private:
  Term term_ = {nullptr, 0};
  double number_ = 0;
};

// Elementwise core ops, with broadcasting.
Term Apply(std::string_view type, Term x);
Term Apply(std::string_view type, TermOrNumber a, TermOrNumber b);
Term operator-(Term x);
Term operator+(TermOrNumber a, TermOrNumber b);
Term operator-(TermOrNumber a, TermOrNumber b);
Term operator*(TermOrNumber a, TermOrNumber b);
Term operator/(TermOrNumber a, TermOrNumber b);
Term SelectTerm(Term condition, TermOrNumber a, TermOrNumber b);
Term CastTerm(Term x, DataType dtype);
// A 16-bit float as float32, for formulas of many steps.
Term Widened(Term x);

Term ReshapeTerm(Term x, Shape shape);
Term BroadcastTerm(Term x, Shape shape);
Term SliceTerm(Term x, int64_t axis, int64_t start, int64_t size);
Term PadTerm(Term x, int64_t axis, int64_t before, int64_t after);
Term ReduceTerm(std::string_view type, Term x, Ints axes, bool keep_dims);
// The opposite of broadcasting a tensor of this shape.
Term SumToShape(Term x, const Shape& shape);
Term ConstantTerm(GradientContext& context, Tensor value);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_GRADIENT_H_
