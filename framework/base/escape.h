#ifndef REGATTA_FRAMEWORK_BASE_ESCAPE_H_
#define REGATTA_FRAMEWORK_BASE_ESCAPE_H_

#include <string>
#include <string_view>

namespace regatta {

// `text` on one line, and safe for a terminal. Control characters, those that
// reorder or hide text, and bytes that are not UTF-8 become "\x0a" or "\u202e".
std::string EscapeControls(std::string_view text);

// The same for text of several lines, whose newlines stay.
std::string EscapeLines(std::string_view text);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_ESCAPE_H_
