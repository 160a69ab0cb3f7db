cmake_minimum_required(VERSION 3.25)
project(fairgate VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(CTest)
include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(apf)
add_subdirectory(ratelimit)
add_subdirectory(config)
add_subdirectory(gateway)
add_subdirectory(simulate)
add_subdirectory(cmd)
# The request path crosses many small files, so it is optimised as a whole.
set_target_properties(apf ratelimit policy gateway fairgate PROPERTIES
                      INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
include(cmake/packaging.cmake)
if(BUILD_TESTING)
  add_subdirectory(test)
endif()
