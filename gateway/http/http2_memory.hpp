// Memory for nghttp2, which allocates for every stream, frame and field. Small blocks are recycled.
#pragma once

#include <nghttp2/nghttp2.h>

namespace fairgate::http {

[[nodiscard]] nghttp2_mem recycled_memory();

}  // namespace fairgate::http
