fairgate_embed(demo_files.hpp ${PROJECT_SOURCE_DIR}/deploy/examples demo.yaml demo-keys.csv)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fairgate ${sources})
target_include_directories(fairgate PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(fairgate PRIVATE gateway simulate CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS FAIRGATE_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)  # It runs once, and optimising CLI11 takes longer than any other file.
set_target_properties(fairgate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
