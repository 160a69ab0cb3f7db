# The fast parts of the benchmark, which run.py drives.
file(GLOB sources CONFIGURE_DEPENDS tool/*.cpp)
add_executable(bench_tool EXCLUDE_FROM_ALL ${sources})
target_include_directories(bench_tool PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_tool PRIVATE Boost::headers fmt::fmt)

add_custom_target(bench_tools DEPENDS bench_tool)
