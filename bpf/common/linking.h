/* The marks by which ebph/kernel/loader/ finds what it must fill in. */

#define KERNEL_FUNCTION_MARK 0x40000000 /* in a helper's number, beside a function's BTF id */
#define CALLBACK_MARK 0x70626521
#define PARAMETER_MARK 0x70626520
