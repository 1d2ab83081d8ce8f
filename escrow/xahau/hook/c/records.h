// What the desk keeps in its state, little-endian. records.go reads the same layouts.
#pragma once
#include "api.h"
#include "protocol.h"

// A payment that was emitted and whose result is not in yet. All is zero where there is none.
typedef struct {
    Hash hash;
    uint64_t desk_fee, payee_fee;
    uint32_t last_ledger, unused;
} Payout;

// Under DESK_KEY. owed is every balance, withdrawal and job, plus the desk_fee of every payout.
typedef struct {
    uint64_t owed;
    Account worker;
    uint32_t unused;
} Desk;

// Under the agent's account.
typedef struct {
    Payout payout;
    uint64_t balance, withdrawing;
    uint64_t job_cap, day_cap, released;
    uint32_t day, jobs;
    Account providers[MAX_PROVIDERS], issuer;
} Agent;

// Under its cref, until its money has left. status is zero while it is open.
typedef struct {
    Payout payout;
    uint64_t amount, job_cap, day_cap;
    Hash hash;
    Account agent, provider;
    uint32_t deadline, opened_ledger;
    uint8_t proofs, status, reason, unused[5];
} Job;

// Callers choose keys, so only its size says what kind a record is.
_Static_assert(sizeof(Desk) == 32 && sizeof(Agent) == 184 && sizeof(Job) == 168, "records.go has the same sizes");

// Each run has fresh memory, so a record that is not found is all zeros.
static Desk desk;
static Agent agent;
static Job job;

INLINE int load(void *record, uint32_t size, const void *key, uint32_t key_size) {
    int64_t read = state(record, size, key, key_size);
    REQUIRE((read == size) | (read == ABSENT), "no such job or agent");
    return read == size;
}

// A size of zero deletes the record.
INLINE void save(const void *record, uint32_t size, const void *key, uint32_t key_size) {
    REQUIRE(state_set(size ? record : 0, size, key, key_size) == size, "cannot write its state");
}

INLINE void clear_payout(Payout *payout) {
    payout->hash = (Hash){0};
    payout->desk_fee = payout->payee_fee = payout->last_ledger = 0;
}
