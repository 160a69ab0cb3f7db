fairgate_library(policy PUBLIC apf ratelimit config
                 PRIVATE PkgConfig::xxhash simdjson::simdjson fmt::fmt nlohmann_json::nlohmann_json)
set_source_files_properties(json_text.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
