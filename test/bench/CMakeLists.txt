# The fast parts of the benchmark, which run.py drives.
file(GLOB sources CONFIGURE_DEPENDS tool/*.cpp)
add_executable(bench_tool EXCLUDE_FROM_ALL ${sources})
target_link_libraries(bench_tool PRIVATE policy Boost::headers fmt::fmt Threads::Threads)
# `lock` times the product's own code, which has to be optimised as it is there.
set_target_properties(bench_tool PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)

add_custom_target(bench_tools DEPENDS bench_tool)
