fairgate_library(ratelimit PRIVATE PkgConfig::xxhash)
