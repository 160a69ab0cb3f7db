fairgate_library(apf PUBLIC Boost::headers PRIVATE OpenSSL::Crypto PkgConfig::xxhash)
