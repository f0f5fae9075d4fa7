#pragma once

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

namespace braze::support {

/// How many random cases to try. Each takes ten times as long under the sanitizers.
constexpr int cases(int usual) {
  return __has_feature(address_sanitizer) ? (usual + 9) / 10 : usual;
}

}  // namespace braze::support
