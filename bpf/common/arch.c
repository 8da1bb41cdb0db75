/* What differs between x86-64 and arm64. The CALL_* ids come from the call tables. */

#include "common/call_ids.h"
#include "common/compiler.c"

#define EINTR 4
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516

/* Like the current task, they can be read without a helper call. */
INLINE char *user_registers(void)
{
    return (char *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

#define saved_register(registers, offset) (*(volatile u64 *)((registers) + (offset)))

INLINE u64 id_in(u64 abi, u64 number)
{
    return abi + (number < ABI_CALLS ? number : ABI_CALLS - 1);
}

#ifdef ARCH_X86_64

#define TS_COMPAT 2
#define X32_BIT 0x40000000
#define AT_ARGUMENT_1 AT_REGS_DI
#define AT_ARGUMENT_2 AT_REGS_SI
#define AT_ARGUMENT_3 AT_REGS_DX
#define AT_ARGUMENT_5 AT_REGS_R8
#define AT_SIGNAL_FRAME_SP 160
/* Of a kernel function, in a probe on it. */
#define AT_PARAMETER(number)                                                                       \
    ((number) == 0   ? AT_REGS_DI                                                                  \
     : (number) == 1 ? AT_REGS_SI                                                                  \
     : (number) == 2 ? AT_REGS_DX                                                                  \
                     : AT_REGS_CX)
#define AT_RESULT AT_REGS_AX

/* The flag follows the way into the kernel, so it is set for int 0x80 in a 64-bit process too. */
INLINE u64 call_id(char *task, u32 number)
{
    if (unlikely(*(u32 *)(task + AT_TASK_STATUS) & TS_COMPAT))
        return id_in(CALLS_32, number);
    if (unlikely(number >= ABI_CALLS) && number >> 30 == 1)
        return id_in(CALLS_EXTRA, number - X32_BIT);
    return id_in(CALLS_NATIVE, number);
}

INLINE void read_arguments(u64 *arguments, u64 call)
{
    char *registers = user_registers();
    if (call >= CALLS_32 && call < CALLS_EXTRA) {
        arguments[0] = (u32)saved_register(registers, AT_REGS_BX);
        arguments[1] = (u32)saved_register(registers, AT_REGS_CX);
        arguments[2] = (u32)saved_register(registers, AT_REGS_DX);
        arguments[3] = (u32)saved_register(registers, AT_REGS_SI);
        arguments[4] = (u32)saved_register(registers, AT_REGS_DI);
        arguments[5] = (u32)saved_register(registers, AT_REGS_BP);
        return;
    }
    arguments[0] = saved_register(registers, AT_REGS_DI);
    arguments[1] = saved_register(registers, AT_REGS_SI);
    arguments[2] = saved_register(registers, AT_REGS_DX);
    arguments[3] = saved_register(registers, AT_REGS_R10);
    arguments[4] = saved_register(registers, AT_REGS_R8);
    arguments[5] = saved_register(registers, AT_REGS_R9);
}

#define read_entry_arguments read_arguments
#define AT_CALL_NUMBER AT_REGS_ORIG_AX

INLINE bool call_was_interrupted(char *registers)
{
    u32 error = -saved_register(registers, AT_REGS_AX);
    if ((s32)saved_register(registers, AT_REGS_ORIG_AX) < 0)
        return false;
    return error == EINTR || (error >= ERESTARTSYS && error <= ERESTART_RESTARTBLOCK);
}

#else

#define TIF_32BIT (1 << 22)
#define ARM_PRIVATE_BASE 0xf0000
#define SVC_INSTRUCTION 0xd4000001
#define AT_ARGUMENT_1 AT_REGS_X0
#define AT_ARGUMENT_2 (AT_REGS_X0 + 8)
#define AT_ARGUMENT_3 (AT_REGS_X0 + 2 * 8)
#define AT_ARGUMENT_5 (AT_REGS_X0 + 4 * 8)
#define AT_SIGNAL_FRAME_SP 560
#define AT_PARAMETER(number) (AT_REGS_X0 + 8 * (number))
#define AT_RESULT AT_REGS_X0

INLINE u64 call_id(char *task, u32 number)
{
    if (!unlikely(*(u64 *)(task + AT_TASK_THREAD_FLAGS) & TIF_32BIT))
        return id_in(CALLS_NATIVE, number);
    if (number >= ARM_PRIVATE_BASE)
        return id_in(CALLS_EXTRA, number - ARM_PRIVATE_BASE);
    return id_in(CALLS_32, number);
}

INLINE void read_arguments(u64 *arguments, u64 call)
{
    bpf_probe_read_kernel(arguments, 6 * sizeof *arguments, user_registers() + AT_REGS_X0);
}

/* At a call's end, its result has taken the place of the first argument. */
INLINE void read_entry_arguments(u64 *arguments, u64 call)
{
    read_arguments(arguments, call);
    arguments[0] = saved_register(user_registers(), AT_REGS_ORIG_X0);
}

#define AT_CALL_NUMBER AT_REGS_CALL

/* arm64 winds the registers back to the call before it looks at signals. */
INLINE bool call_was_interrupted(char *registers)
{
    u64 result = saved_register(registers, AT_REGS_X0);
    u32 next;
    bpf_probe_read_user(&next, sizeof next, (void *)saved_register(registers, AT_REGS_PC));
    return result == -EINTR ||
           (next == SVC_INSTRUCTION && result == saved_register(registers, AT_REGS_ORIG_X0));
}

#endif

INLINE u64 current_call(void)
{
    u32 number = *(volatile u32 *)(user_registers() + AT_CALL_NUMBER);
    return call_id((char *)bpf_get_current_task_btf(), number);
}
