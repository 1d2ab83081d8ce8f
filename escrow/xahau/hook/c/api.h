// The part of Xahau's hook API that the desk uses, and what a hook needs in place of a C library.
#pragma once
#include <stdint.h>

#define IMPORT(name) __attribute__((import_module("env"), import_name(#name))) name
// A hook may not call functions of its own.
#define INLINE static inline __attribute__((always_inline))

int32_t IMPORT(_g)(uint32_t id, uint32_t max);
// These two end the run. Declaring them noreturn makes clang nest blocks deeper than the ledger allows.
int64_t IMPORT(accept)(const void *text, uint32_t size, int64_t code);
int64_t IMPORT(rollback)(const void *text, uint32_t size, int64_t code);
int64_t IMPORT(emit)(void *hash, uint32_t hash_size, const void *tx, uint32_t tx_size);
int64_t IMPORT(etxn_details)(void *out, uint32_t size);
int64_t IMPORT(etxn_fee_base)(const void *tx, uint32_t size);
int64_t IMPORT(etxn_reserve)(uint32_t count);
int64_t IMPORT(hook_account)(void *out, uint32_t size);
int64_t IMPORT(ledger_last_time)(void);
int64_t IMPORT(ledger_seq)(void);
int64_t IMPORT(meta_slot)(uint32_t into);
int64_t IMPORT(otxn_burden)(void);
int64_t IMPORT(otxn_field)(void *out, uint32_t size, uint32_t field);
int64_t IMPORT(otxn_generation)(void);
int64_t IMPORT(otxn_id)(void *out, uint32_t size, uint32_t flags);
int64_t IMPORT(otxn_param)(void *out, uint32_t size, const void *name, uint32_t name_size);
int64_t IMPORT(otxn_type)(void);
int64_t IMPORT(slot)(void *out, uint32_t size, uint32_t from);
int64_t IMPORT(slot_set)(const void *keylet, uint32_t size, uint32_t into);
int64_t IMPORT(slot_subfield)(uint32_t from, uint32_t field, uint32_t into);
int64_t IMPORT(state)(void *out, uint32_t size, const void *key, uint32_t key_size);
int64_t IMPORT(state_set)(const void *value, uint32_t size, const void *key, uint32_t key_size);
int64_t IMPORT(util_keylet)(void *out, uint32_t size, uint32_t type, const void *a, uint32_t b, uint32_t c, uint32_t d,
                            uint32_t e, uint32_t f);

#define FIELD(type, nth) ((type) << 16 | (nth))
enum {
    FLAGS = FIELD(2, 2),
    OWNER_COUNT = FIELD(2, 13),
    RESERVE_BASE = FIELD(2, 31),
    RESERVE_INCREMENT = FIELD(2, 32),
    INVOICE_ID = FIELD(5, 17),
    AMOUNT = FIELD(6, 1),
    BALANCE = FIELD(6, 2),
    SEND_MAX = FIELD(6, 9),
    RESERVE_BASE_DROPS = FIELD(6, 23),
    RESERVE_INCREMENT_DROPS = FIELD(6, 24),
    ACCOUNT = FIELD(8, 1),
    DESTINATION = FIELD(8, 3),
    TRANSACTION_RESULT = FIELD(16, 3),
};
enum { PAYMENT = 0, INVOKE = 99 };
enum { KEYLET_ACCOUNT = 3, KEYLET_FEES = 7, KEYLET_SIZE = 34 };
enum { ABSENT = -5, PARTIAL_PAYMENT = 0x00020000 };
// Every serialized amount of XAH has this bit set.
#define NATIVE (1ULL << 62)

#define TEXT(literal) (literal), sizeof(literal) - 1
#define WHOLE(object) &(object), sizeof(object)
#define REQUIRE(condition, reason) ((condition) ? 0 : rollback(TEXT("desk: " reason), 0))

// Accounts and hashes are words, since the fee counts each instruction that copies or compares them.
typedef struct __attribute__((packed)) {
    uint64_t a, b;
    uint32_t c;
} Account;

typedef struct __attribute__((packed)) {
    uint64_t a, b, c, d;
} Hash;

INLINE int same_account(const Account *x, const Account *y) { return !((x->a ^ y->a) | (x->b ^ y->b) | (x->c ^ y->c)); }
INLINE int is_nobody(const Account *x) { return !(x->a | x->b | x->c); }
INLINE int same_hash(const Hash *x, const Hash *y) {
    return !((x->a ^ y->a) | (x->b ^ y->b) | (x->c ^ y->c) | (x->d ^ y->d));
}
