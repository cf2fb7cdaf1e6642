// Stands in for bcryptprimitives.dll, which Windows has and Wine 8 lacks. Only tests use it.
#include <stddef.h>

unsigned char SystemFunction036(void *buffer, unsigned long length);

__declspec(dllexport) int ProcessPrng(void *buffer, size_t length) {
    return SystemFunction036(buffer, (unsigned long)length);
}
