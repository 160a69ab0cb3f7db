file(READ page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)

fairgate_library(simulate
  PUBLIC policy nlohmann_json::nlohmann_json PRIVATE fmt::fmt simdjson::simdjson ZLIB::ZLIB)
target_include_directories(simulate PRIVATE ${PROJECT_BINARY_DIR})
