#include "framework/base/stop.h"

#include <utility>

namespace regatta {
namespace {

constexpr std::chrono::milliseconds kBetweenQuestions(50);

thread_local StopScope* innermost = nullptr;

}  // namespace

StopScope::StopScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(innermost, this)) {}

StopScope::~StopScope() { innermost = outer_; }

bool StopRequested() {
  StopScope* scope = innermost;
  if (scope == nullptr) return false;
  if (!scope->stopped_ &&
      std::chrono::steady_clock::now() >= scope->next_question_) {
    scope->stopped_ = scope->should_stop_();
    scope->next_question_ =
        std::chrono::steady_clock::now() + kBetweenQuestions;
  }
  return scope->stopped_;
}

}  // namespace regatta
