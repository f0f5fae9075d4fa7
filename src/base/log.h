// What Braze reports when it is asked to: BRAZE_LOG and BRAZE_DUMP.
#pragma once

#include <string>
#include <string_view>

namespace braze {

/// Writes one line to the caller's function, or else to standard error if logging is on.
void log_line(std::string_view line);

/// Whether there is a dump folder. Ask before making text that only a dump needs.
bool dumping();

/// Writes a file into the dump folder, if there is one. The name never comes from a user.
void dump(const std::string& name, std::string_view text);

/// As dump, under a name that tells different texts with one stem apart.
void dump_stage(std::string_view stem, std::string_view extension, std::string_view text);

}  // namespace braze
