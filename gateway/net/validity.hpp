// How long a peer's certificate goes on proving who it is.
#pragma once

#include <openssl/types.h>

#include "apf/units.hpp"

namespace fairgate::net {

// The time until the first certificate of the session's verified chain expires.
[[nodiscard]] Duration validity_left(const SSL& session);

}  // namespace fairgate::net
