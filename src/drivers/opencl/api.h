// The OpenCL loader's functions, its errors, and ownership of its objects.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "drivers/opencl/functions.h"

// These call the function `name`, and throw an error that names it if it fails.

/// For one that returns a status.
#define BRAZE_CL_CALL(name, ...) check(api().name(__VA_ARGS__), #name)
/// For one that returns a new object, which this gives as Owned. Its last argument is left out.
#define BRAZE_CL_CREATE(name, ...) create(api().name, #name, __VA_ARGS__)
/// For a clGet...Info, whose answer is a `Type`. Its last three arguments are left out.
#define BRAZE_CL_QUERY(Type, name, ...) query<Type>(api().name, #name, __VA_ARGS__)

namespace braze::opencl {

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name that is declared.
#define BRAZE_MEMBER(name) std::add_pointer_t<decltype(::name)> name = nullptr;
  BRAZE_OPENCL_FUNCTIONS(BRAZE_MEMBER)
  BRAZE_OPENCL_LATER_FUNCTIONS(BRAZE_MEMBER)
#undef BRAZE_MEMBER
};

/// Opens the loader. Throws `unavailable` if there is none, and in the child of a fork that came
/// after its first use, where the vendors' threads are gone and a call would hang.
const Api& api();

/// Whether api() would throw because of a fork. Destructors must ask first.
bool is_lost_to_fork();

/// "CL_INVALID_VALUE".
std::string status_name(cl_int status);

/// Unless `status` is success, throws an Error of the kind that suits it.
void check(cl_int status, std::string_view call);

/// Does nothing in the child of a fork.
struct Release {
  void operator()(cl_context context) const;
  void operator()(cl_command_queue queue) const;
  void operator()(cl_mem memory) const;
  void operator()(cl_program program) const;
  void operator()(cl_kernel kernel) const;
  void operator()(cl_event event) const;
};

/// OpenCL itself keeps an object for as long as other objects or queued work need it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

/// One more reference to an object that someone else made.
Owned<cl_context> retain(cl_context context);
Owned<cl_command_queue> retain(cl_command_queue queue);
Owned<cl_mem> retain(cl_mem memory);

template <typename Handle, typename... Parameters, typename... Arguments>
Owned<Handle> create(Handle (*function)(Parameters...), const char* call, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  Owned<Handle> object(function(arguments..., &status));
  check(status, call);
  return object;
}

/// A string or a vector is as long as the answer; any other type has the answer's size.
template <typename Answer, typename Function, typename... Subjects>
Answer query(Function function, const char* call, Subjects... subjects) {
  Answer answer{};
  if constexpr (requires { answer.resize(0); }) {
    std::size_t bytes = 0;
    check(function(subjects..., 0, nullptr, &bytes), call);
    answer.resize(bytes / sizeof(typename Answer::value_type));
    if (bytes > 0) {
      check(function(subjects..., bytes, answer.data(), nullptr), call);
    }
  } else {
    check(function(subjects..., sizeof(Answer), &answer, nullptr), call);
  }

  if constexpr (std::is_same_v<Answer, std::string>) {
    answer.erase(answer.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
  }
  return answer;
}

}  // namespace braze::opencl
