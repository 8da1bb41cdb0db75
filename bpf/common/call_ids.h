/* One id space for every way into the kernel. Saved profiles use it too. */

#define CALL_IDS 2048
#define ABI_CALLS 640 /* ids for each ABI; the last stands for every higher number */
#define CALLS_NATIVE 0
#define CALLS_32 640
#define CALLS_EXTRA 1280 /* x32 on x86-64; the private 32-bit calls on arm64 */
#define CALLS_URING 1920
