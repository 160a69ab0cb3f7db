add_subdirectory(policy)

fairgate_library(gateway EXCLUDE ^policy/
  PUBLIC policy Boost::headers fmt::fmt OpenSSL::SSL PkgConfig::prometheus Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::nghttp2 spdlog::spdlog)
