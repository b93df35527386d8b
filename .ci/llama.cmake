# Shortens the build of llama-cpp-python for the tests. CMake reads this after each `project()`.
if(PROJECT_NAME STREQUAL "llama.cpp")
  set(LLAMA_BUILD_COMMON OFF)  # Only its programs use that.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")
elseif(PROJECT_NAME STREQUAL "ggml")  # The arithmetic.
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
endif()
