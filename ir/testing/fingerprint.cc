#include "ir/testing/fingerprint.h"

#include <bit>
#include <string_view>
#include <vector>

namespace regatta::ir {
namespace {

// 64-bit FNV-1a over an encoding in which every list follows its length.
class Hasher {
 public:
  explicit Hasher(const Function& function)
      : function_(function), numbers_(function.values.size(), -1) {}

  uint64_t Run() {
    for (const auto* bindings : {&function_.inputs, &function_.parameters}) {
      AddInt(bindings->size());
      for (const auto& [name, value] : *bindings) {
        AddText(name);
        Define(value);
      }
    }
    AddInt(function_.ops.size());
    for (const Op& op : function_.ops) AddOp(op);
    AddInt(function_.outputs.size());
    for (const auto& [name, value] : function_.outputs) {
      AddText(name);
      AddInt(numbers_[value]);
    }
    return hash_;
  }

 private:
  void AddByte(uint8_t byte) { hash_ = (hash_ ^ byte) * 0x100000001b3; }

  void AddInt(uint64_t value) {
    for (int shift = 0; shift < 64; shift += 8) AddByte(value >> shift);
  }

  void AddText(std::string_view text) {
    AddInt(text.size());
    for (char letter : text) AddByte(letter);
  }

  void AddInts(const Ints& values) {
    AddInt(values.size());
    for (int64_t value : values) AddInt(value);
  }

  void AddType(const TensorType& type) {
    AddText(DataTypeName(type.dtype));
    AddInts(type.shape);
  }

  void AddAttr(const Attr& attr) {
    AddByte(static_cast<uint8_t>(attr.kind()));
    switch (attr.kind()) {
      case Attr::Kind::kInt:
        return AddInt(attr.AsInt());
      case Attr::Kind::kFloat:
        return AddInt(std::bit_cast<uint64_t>(attr.AsFloat()));
      case Attr::Kind::kInts:
        return AddInts(attr.AsInts());
      case Attr::Kind::kString:
        return AddText(attr.AsString());
      case Attr::Kind::kTensor:
        const Tensor& tensor = attr.AsTensor();
        AddType(tensor.type());
        return AddText(
            std::string_view(tensor.data<char>(), tensor.byte_size()));
    }
  }

  void AddOp(const Op& op) {
    AddText(op.type);
    AddInt(op.inputs.size());
    for (ValueId input : op.inputs) AddInt(numbers_[input]);
    AddInt(op.attrs.entries().size());
    for (const auto& [name, value] : op.attrs.entries()) {
      AddText(name);
      AddAttr(value);
    }
    AddInt(op.regions.size());
    for (const auto& region : op.regions) AddInt(Fingerprint(*region));
    AddInt(op.outputs.size());
    for (ValueId output : op.outputs) Define(output);
  }

  void Define(ValueId value) {
    numbers_[value] = next_number_++;
    AddType(function_.TypeOf(value));
  }

  const Function& function_;
  std::vector<int> numbers_;  // The values, in order of definition.
  int next_number_ = 0;
  uint64_t hash_ = 0xcbf29ce484222325;
};

}  // namespace

uint64_t Fingerprint(const Function& function) {
  return Hasher(function).Run();
}

}  // namespace regatta::ir
