#ifndef REGATTA_FRAMEWORK_TESTING_TEST_FILES_H_
#define REGATTA_FRAMEWORK_TESTING_TEST_FILES_H_

// Files for tests.

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace regatta {

// A new, empty folder, whose path has a space and a non-ASCII letter.
std::string MakeTestFolder();

// Writes a file, with any folders that it needs, and returns its path.
std::string PutFile(const std::string& path, std::string_view contents);

// The published models, in ../shared/models beside the checkout. Empty if they
// are not there.
std::string PublishedModelsFolder();

// Gives `parse` seeded, damaged copies of `bytes`. It must refuse some, and
// only ever as bad input.
void ExpectDamageIsSurvived(
    const std::string& bytes, int rounds,
    absl::FunctionRef<absl::Status(const std::string&)> parse);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_TESTING_TEST_FILES_H_
