fairgate_library(apf PRIVATE OpenSSL::Crypto PkgConfig::xxhash)
