find_package(Catch2 REQUIRED)

add_library(test_main INTERFACE)
target_compile_definitions(test_main INTERFACE FAIRGATE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(TARGET Catch2::Catch2WithMain)
  target_link_libraries(test_main INTERFACE Catch2::Catch2WithMain)
endif()

# One program for each folder of tests, which mirrors the folder of the library that it tests.
function(fairgate_tests library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${library}_test ${sources})
  target_compile_options(${library}_test PRIVATE -O0)
  target_link_libraries(${library}_test PRIVATE ${library} test_main ${ARGN})
  add_test(NAME ${library} COMMAND ${library}_test)
endfunction()

fairgate_tests(apf apf nlohmann_json::nlohmann_json)
fairgate_tests(ratelimit ratelimit)
fairgate_tests(config config)
fairgate_tests(policy policy nlohmann_json::nlohmann_json)
fairgate_tests(gateway gateway)

add_subdirectory(bench)
add_subdirectory(fuzz)
