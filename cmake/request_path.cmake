# The request path crosses many small files, so a release optimises those harder, and as a whole.
# The rest is left out, which keeps the link short.

if(CMAKE_BUILD_TYPE STREQUAL Release AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  file(GLOB_RECURSE request_path CONFIGURE_DEPENDS
    apf/*.cpp ratelimit/*.cpp cmd/memory.cpp
    gateway/admission/*.cpp gateway/http/*.cpp gateway/net/*.cpp gateway/policy/*.cpp
    gateway/record/*.cpp gateway/upstream/*.cpp)
  list(FILTER request_path EXCLUDE REGEX "/(engine_config|explanation|monitor|probing|reviews).cpp")
  foreach(file exchange fields worker cluster/observer identity/identifier inference/metering)
    list(APPEND request_path ${PROJECT_SOURCE_DIR}/gateway/${file}.cpp)
  endforeach()
  set_property(SOURCE ${request_path} TARGET_DIRECTORY apf ratelimit policy gateway fairgate
               APPEND PROPERTY COMPILE_OPTIONS -O3 -flto)
  target_link_options(apf INTERFACE -flto=auto)
endif()
