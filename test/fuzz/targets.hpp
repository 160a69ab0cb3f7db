// The fuzz targets. Each takes any bytes, and throws if a property does not hold for them.
// The inputs in seeds/NAME show what each makes of its bytes.
#pragma once

#include <string_view>

namespace fairgate::fuzz {

void configuration(std::string_view input);
void http1(std::string_view input);
void inference_body(std::string_view input);
void log(std::string_view input);
void reply_stream(std::string_view input);
void request(std::string_view input);

}  // namespace fairgate::fuzz
