// Memory for nghttp2, which allocates for every stream, frame and field. It comes from `new`, which
// is faster than malloc here when `delete` is told the size.
#pragma once

#include <nghttp2/nghttp2.h>

namespace fairgate::http {

[[nodiscard]] nghttp2_mem sized_memory();

}  // namespace fairgate::http
