#ifndef REGATTA_PADDLE2CINN_CPU_VECTOR_MEMORY_H_
#define REGATTA_PADDLE2CINN_CPU_VECTOR_MEMORY_H_

// Loads and stores of vectors in LLVM's IR. Strings are names of values there.

#include <string>
#include <string_view>

#include "framework/base/data_type.h"
#include "paddle2cinn/cpu/llvm_writer.h"
#include "paddle2cinn/cpu/tiling.h"

namespace regatta::cinn {

// The columns that a vector's lanes hold.
struct Lanes {
  std::string first_column = "0";

  // If not all lanes are in use: the last one that is, and a bool for each.
  std::string last_lane;
  Vector mask;

  bool is_partial() const { return !last_lane.empty(); }
};

Lanes FirstLanes(LlvmWriter& out, std::string first_column,
                 std::string_view count);

struct RowInMemory {
  DataType dtype;
  Walk walk;
  std::string address;
  std::string stride;  // In bytes.
};

// The address `count` times `stride` bytes past `address`.
std::string Advance(LlvmWriter& out, std::string_view address,
                    std::string_view count, std::string_view stride);

Vector LoadLanes(LlvmWriter& out, const RowInMemory& row, const Lanes& lanes);

// Each lane reads its own number of elements further on.
Vector GatherLanes(LlvmWriter& out, const RowInMemory& row, const Lanes& lanes,
                   const Vector& offsets);

// If the row is one element, it gets lane 0.
void StoreLanes(LlvmWriter& out, const RowInMemory& row, const Lanes& lanes,
                const Vector& value);

// Loads kLanes vectors that are `stride` bytes apart, and returns the address
// on the stack of their transpose.
std::string LoadTransposed(LlvmWriter& out, DataType dtype,
                           std::string_view address, std::string_view stride);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_CPU_VECTOR_MEMORY_H_
