find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS url)
fairgate_library(config PUBLIC apf fmt::fmt nlohmann_json::nlohmann_json
                 PRIVATE Boost::url OpenSSL::Crypto PkgConfig::yaml-cpp)
