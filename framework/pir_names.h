#ifndef REGATTA_FRAMEWORK_PIR_NAMES_H_
#define REGATTA_FRAMEWORK_PIR_NAMES_H_

// How a Paddle 3 (PIR) program appears as a ProgramDesc.
//
// Ops keep their dialect and any in-place `_`: `pd_op.matmul`, `pd_op.add_`,
// `builtin.combine`, `cf.yield`, `custom_op.gap`. Operands are listed by
// position in the input slot kPirOperands and results in the output slot
// kPirResults, with kEmptyVarName for an absent one.
//
// Each value is a var of the block that defines it, named uniquely in the whole
// program. Inputs (`pd_op.data`, `pd_op.feed`) and parameters have their own
// names; results are named like `matmul_12.out`, `matmul_12.out1`, after the
// 13th matmul; block arguments like `while_0.arg2`. A vector (`builtin.combine`
// makes one) is one var of type kTuple, with its items' types in elements().
//
// A parameter is a var of block 0, which a `builtin.parameter` op with the
// attribute `parameter_name` writes. It is persistable if the weights hold it;
// an RNN's dropout state is a parameter that they do not.
//
// Each region is a sub-block, listed in order in the op's BLOCKS attribute
// kPirRegions: (body) for `pd_op.while`, (then, else) for `pd_op.if`. It has
// BlockDesc::arguments(), ends in `cf.yield`, and may read outer vars directly.
//
// An in-place op overwrites an operand, and later ops that name the operand see
// the new value. Here they name the op's result instead, so `add_` can be
// treated as `add`. The exception is an operand from an outer block: then the
// result takes the operand's name, and so writes that outer var as the ops of a
// .pdmodel's sub-blocks do, and its own `stop_gradient` mark becomes an
// attribute of the op. Nothing else is written twice.
//
// Attributes keep their names, and are best read with OpDesc::Attr<T>, which
// hides the widths that differ between file versions. An int array is LONGS, a
// scalar is SCALAR, a dtype or layout is its name ("float32"), a place is INTS
// (kind, device), and a type with no counterpart is an OpaqueValue. Attributes
// that later versions added have been filled in.

#include <string_view>

namespace regatta {

inline constexpr std::string_view kPirOperands = "operands";
inline constexpr std::string_view kPirResults = "results";
inline constexpr std::string_view kPirRegions = "regions";

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_PIR_NAMES_H_
