add_subdirectory(policy)

fairgate_library(gateway EXCLUDE ^policy/
  PUBLIC policy Boost::headers fmt::fmt OpenSSL::SSL PkgConfig::prometheus Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::hiredis PkgConfig::nghttp2 PkgConfig::xxhash spdlog::spdlog
          SQLite::SQLite3)

fairgate_embed(admin/live_files.hpp ${CMAKE_CURRENT_SOURCE_DIR}/admin/live
  index.html live.css live.js chart.js)
fairgate_embed(store/lua_files.hpp ${CMAKE_CURRENT_SOURCE_DIR}/store/lua
  leases.lua hello.lua batch.lua scan.lua)
set_source_files_properties(admin/admin.cpp store/scripts.cpp
  PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR})
