#include "cli/train_interrupt.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

namespace regatta::cli {
namespace {

// `timeout` sends its signal to the command and then to their whole group.
constexpr int64_t kRepeatMilliseconds = 100;

std::atomic<int> noted = 0;
std::atomic<int64_t> first_request = 0;  // When Ctrl-C or SIGTERM came.
struct sigaction usual[NSIG];

int64_t NowInMilliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void Deliver(int signal) {
  sigaction(signal, &usual[signal], nullptr);
  raise(signal);
}

void Request(int signal) {
  const int64_t now = NowInMilliseconds();
  int64_t first = 0;
  if (!first_request.compare_exchange_strong(first, now)) {
    if (now - first > kRepeatMilliseconds) Deliver(signal);
  } else if (signal == SIGINT) {
    constexpr std::string_view kNotice =
        "regatta: saving after this step; Ctrl-C again stops at once\n";
    [[maybe_unused]] const ssize_t written =
        write(STDERR_FILENO, kNotice.data(), kNotice.size());
  }
}

void Note(int signal) {
  const int error = errno;
  int none = 0;
  noted.compare_exchange_strong(none, signal);
  // A closing terminal and its shell each send SIGHUP, so it never hurries.
  if (signal != SIGHUP) Request(signal);
  errno = error;
}

}  // namespace

void DeferInterrupt() {
  static bool deferred = false;
  if (std::exchange(deferred, true)) return;
  struct sigaction action{};
  action.sa_handler = Note;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaction(signal, nullptr, &usual[signal]);
    if (usual[signal].sa_handler != SIG_IGN) {
      sigaction(signal, &action, nullptr);
    }
  }
}

bool IsInterrupted() { return noted != 0; }

void ResumeInterrupt() {
  if (IsInterrupted()) Deliver(noted);
}

}  // namespace regatta::cli
