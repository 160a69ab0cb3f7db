# With libFuzzer, a program for each target. Otherwise one test that runs them all over their seeds.
set(targets configuration http1 inference_body log reply_stream request)

# The HTTP/1.1 reader needs nothing else of the gateway, which would take minutes to build.
set(reader head.cpp http1_reader.cpp message.cpp)
list(TRANSFORM reader PREPEND ${PROJECT_SOURCE_DIR}/gateway/http/)

if(FAIRGATE_SANITIZE MATCHES fuzzer)
  foreach(target ${targets})
    add_executable(fuzz_${target} main.cpp ${target}.cpp)
    target_compile_definitions(fuzz_${target} PRIVATE FAIRGATE_FUZZ_TARGET=${target}
                               FAIRGATE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_link_libraries(fuzz_${target} PRIVATE simulate)
    target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  endforeach()
  target_sources(fuzz_http1 PRIVATE ${reader})
else()
  list(TRANSFORM targets APPEND .cpp)
  add_executable(fuzz_test seeds_test.cpp ${targets})
  target_compile_options(fuzz_test PRIVATE -O0)
  target_link_libraries(fuzz_test PRIVATE gateway simulate test_main)
  add_test(NAME fuzz COMMAND fuzz_test)
endif()
