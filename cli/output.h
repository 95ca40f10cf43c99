#ifndef REGATTA_CLI_OUTPUT_H_
#define REGATTA_CLI_OUTPUT_H_

#include <string_view>
#include <vector>

#include "framework/base/format.h"
#include "nlohmann/json_fwd.hpp"

namespace regatta::cli {

using Json = nlohmann::ordered_json;

// Whether this process was given --json.
void SetJsonOutput(bool json);

// Text for people: on standard output, or with --json on standard error.
// Control characters are escaped, as names from a model may hold them.
void Print(std::string_view text);

// One line on standard error, after "regatta: ".
void PrintProblem(std::string_view message);

// Prints `object` if --json was given.
void PrintJson(const Json& object);

// The errno of the first failure to write standard output, or 0. It is EPIPE
// also if standard error has lost its reader.
int OutputError();

// Of one value or more.
double Median(std::vector<double> values);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_OUTPUT_H_
