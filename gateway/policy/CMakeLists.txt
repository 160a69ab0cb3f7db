fairgate_library(policy PUBLIC apf config PRIVATE PkgConfig::xxhash fmt::fmt nlohmann_json::nlohmann_json)
