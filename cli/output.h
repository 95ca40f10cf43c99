#ifndef REGATTA_CLI_OUTPUT_H_
#define REGATTA_CLI_OUTPUT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json_fwd.hpp"

namespace regatta::cli {

using Json = nlohmann::ordered_json;

// Text for people: on standard output, or with --json on standard error.
// Control characters are escaped, as names from a model may hold them.
void Print(std::string_view text);

// One line on standard error, after "regatta: ".
void PrintProblem(std::string_view message);

// Prints `object` if --json was given.
void PrintJson(const Json& object);

// Indented lines whose columns line up.
using Table = std::vector<std::vector<std::string>>;
std::string FormatTable(const Table& rows);

std::string FormatBytes(int64_t bytes);               // "1.50 MiB"
std::string FormatSeconds(double seconds);            // "12.3 ms"
std::string Count(int64_t n, std::string_view noun);  // "1 rank", "2 ranks"

}  // namespace regatta::cli

#endif  // REGATTA_CLI_OUTPUT_H_
