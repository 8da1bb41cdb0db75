/* Stands in for linux/kconfig.h: all that BCC's own prelude needs of the kernel's headers. */
#define CONFIG_BPF_SYSCALL 1
#define KERNEL_VERSION(major, minor, patch) ((major) * 65536 + (minor) * 256 + (patch))
#define LINUX_VERSION_CODE KERNEL_VERSION(6, 1, 0)
#define PAGE_SIZE 4096
#define NULL ((void *)0)

typedef __UINT8_TYPE__ u8, __u8;
typedef __UINT16_TYPE__ u16, __u16, __be16, __le16, __sum16;
typedef __UINT32_TYPE__ u32, __u32, __be32, __le32, __wsum;
typedef unsigned long long u64, __u64, __be64, __le64;
typedef __INT8_TYPE__ s8, __s8;
typedef __INT16_TYPE__ s16, __s16;
typedef __INT32_TYPE__ s32, __s32;
typedef long long s64, __s64;
typedef __SIZE_TYPE__ size_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef _Bool bool;
enum { false, true };

#define __user
#define __always_inline inline __attribute__((always_inline))
#define __aligned_u64 __u64 __attribute__((aligned(8)))
