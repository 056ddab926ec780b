// The few OpenCL types that Oclgrind's plugin headers name, so that no OpenCL headers are needed.
#pragma once

#include <cstdint>

typedef uint64_t cl_mem_flags;
typedef uint64_t cl_map_flags;
typedef uint32_t cl_program_binary_type;

// These two appear only in oclgrind::Image, which no plugin here touches.
struct cl_image_format {};
struct cl_image_desc {};
