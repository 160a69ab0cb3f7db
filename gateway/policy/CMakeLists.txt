fairgate_library(policy PUBLIC apf ratelimit config
                 PRIVATE PkgConfig::xxhash simdjson::simdjson fmt::fmt nlohmann_json::nlohmann_json)
