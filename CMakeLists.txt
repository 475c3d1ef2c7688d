cmake_minimum_required(VERSION 3.25)

# The hot loops are on the GPU or in libraries, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags for release builds")
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")

project(foveal VERSION 0.6.1 LANGUAGES CXX)

option(FOVEAL_BUILD_TESTS "Build the C++ tests" OFF)
option(FOVEAL_BUILD_PYTHON "Build the Python module" OFF)
option(FOVEAL_UNITY_BUILD "In release builds, compile the files of a folder together" ON)
option(FOVEAL_FETCH_DEPENDENCIES "Fetch the libraries in cmake/dependencies.txt" ON)
set(FOVEAL_DEPENDENCY_DIR ${PROJECT_BINARY_DIR}/dependencies CACHE PATH "Where to fetch them to")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)

include(cmake/dependencies.cmake)

add_subdirectory(src)
add_subdirectory(server)
add_subdirectory(cli)
if(FOVEAL_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(FOVEAL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/precompiled_headers.cmake)
include(cmake/unity_build.cmake)
include(cmake/install.cmake)
