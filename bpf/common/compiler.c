/* What every program asks of the compiler. */

#define INLINE static __always_inline __attribute__((unused))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define SECOND 1000000000ULL

/* Hides a value from the optimiser, which would drop a bound that the verifier needs. */
#define opaque(value) asm volatile("" : "+r"(value))
/* LLVM 14 cannot return the old value of an atomic add, but can of a subtraction. */
#define fetch_and_increment(counter) __sync_fetch_and_sub(counter, -1)
#define fresh(place) (*(volatile typeof(place) *)&(place))

INLINE u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}
