// Oclgrind's Kernel.h only names this class, and the Oclgrind wheel has no LLVM headers.
#pragma once

namespace llvm {
class StringRef;
}
