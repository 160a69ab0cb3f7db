fairgate_library(policy PUBLIC apf config PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
