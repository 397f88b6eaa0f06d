#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The one reader of what people type. Each function ignores surrounding spaces and line ends, and refuses with an
// InputError what is empty or could mean two things. `what` names the value there, as in "--bpw".

namespace chmc {

/// A finite decimal number, such as 4.25, -.5, 1e-3 or 1_000.
double parse_number(std::string_view text, std::string_view what);
/// The same spellings, where they come to a whole number: 010 is ten, and 1e3 and 4.0 will do.
int64_t parse_whole_number(std::string_view text, std::string_view what);
/// A whole number from 0 to 2^64 - 1.
uint64_t parse_unsigned(std::string_view text, std::string_view what);
/// A number of bytes, such as 4200000000, 4.2GB, "4.2 GiB" or 500m.
int64_t parse_bytes(std::string_view text, std::string_view what);
/// true, yes, on or 1, or their opposites.
bool parse_switch(std::string_view text, std::string_view what);

/// Any text that does not look like the next option.
std::string parse_name(std::string_view text, std::string_view what);
/// A name that is neither a URL nor something that a shell should have expanded.
std::string parse_path(std::string_view text, std::string_view what);

/// Whether the text opens with one of the dashes that editors and web pages put in place of hyphens.
bool opens_with_long_dash(std::string_view text);

}  // namespace chmc
