#include "framework/testing/damage.h"

namespace regatta {

void Damage(std::string& bytes, absl::FunctionRef<size_t(size_t)> below) {
  const size_t at = below(bytes.size());
  const size_t length = 1 + below(16);
  switch (below(6)) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, length);
      break;
    case 2:
      bytes.insert(at, bytes.substr(below(bytes.size()), length));
      break;
    case 3:
      bytes.replace(at, length, length, '\xff');
      break;
    case 4:
      // Text usually stays well-formed, so this reaches the later checks.
      bytes[at] = static_cast<char>('0' + below(10));
      break;
    default:
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << below(8)));
  }
}

}  // namespace regatta
