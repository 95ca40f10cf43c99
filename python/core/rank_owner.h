#ifndef REGATTA_PYTHON_CORE_RANK_OWNER_H_
#define REGATTA_PYTHON_CORE_RANK_OWNER_H_

// What the classes that have ranks share.

#include <unistd.h>

#include <memory>
#include <utility>

#include "absl/base/no_destructor.h"
#include "nanobind/nanobind.h"
#include "python/core/call.h"
#include "python/core/requests.h"

namespace regatta::python {

inline Keywords KeywordsOf(const nb::dict& texts) {
  Keywords keywords;
  for (const auto& [name, text] : texts) {
    keywords.push_back({FromPython(name), FromPython(name), FromPython(text)});
  }
  return keywords;
}

// Owns what owns ranks. A call that is under way keeps them until it returns.
template <typename T>
class RankOwner {
 public:
  explicit RankOwner(std::unique_ptr<T> owned) : owned_(std::move(owned)) {}
  ~RankOwner() { Close(); }

  bool is_open() const { return owned_ != nullptr && getpid() == creator_; }

  void Close() {
    std::shared_ptr<T> last = std::move(owned_);
    if (getpid() != creator_) {
      // A forked child must not end its parent's ranks.
      const absl::NoDestructor<std::shared_ptr<T>> leaked(std::move(last));
      return;
    }
    const nb::gil_scoped_release without_gil;
    last.reset();
  }

 protected:
  std::shared_ptr<T> Borrow() const {
    if (!is_open()) {
      RaiseIfError(absl::FailedPreconditionError(
          getpid() == creator_ ? "these ranks have been closed"
                               : "these ranks belong to another process"));
    }
    return owned_;
  }

 private:
  std::shared_ptr<T> owned_;
  const pid_t creator_ = getpid();
};

}  // namespace regatta::python

#endif  // REGATTA_PYTHON_CORE_RANK_OWNER_H_
