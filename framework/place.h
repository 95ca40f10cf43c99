#ifndef REGATTA_FRAMEWORK_PLACE_H_
#define REGATTA_FRAMEWORK_PLACE_H_

#include <cstdint>
#include <string>

namespace regatta {

enum class DeviceType : uint8_t { kCpu, kCuda };

// The device that a kernel runs on.
struct Place {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  std::string ToString() const {
    return type == DeviceType::kCpu ? "cpu" : "cuda:" + std::to_string(index);
  }
  bool operator==(const Place&) const = default;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_PLACE_H_
