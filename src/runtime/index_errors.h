// From what a kernel leaves in a status buffer to a message that names the model's node.
#pragma once

#include "runtime/launch_list.h"

namespace braze::runtime {

/// For as long as the process lasts, since an error may be found after its program is gone.
void remember_checks(const plan::IndexChecks& checks);

/// Of a status that says that an index was out of range.
std::string describe_failure(const LaunchList::Status& status);

}  // namespace braze::runtime
