fairgate_embed(demo_files.hpp ${PROJECT_SOURCE_DIR}/deploy/examples demo.yaml demo-keys.csv)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(FAIRGATE_SANITIZE)
  list(FILTER sources EXCLUDE REGEX /memory.cpp$)  # Reuse would hide a use after free.
endif()
add_executable(fairgate ${sources})
target_include_directories(fairgate PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(fairgate PRIVATE gateway simulate CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS FAIRGATE_VERSION="${PROJECT_VERSION}")
set_target_properties(fairgate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
