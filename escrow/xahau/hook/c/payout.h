// The fee balance, and the payment that the desk emits.
#pragma once
#include "records.h"

// A serialized Payment. Its numbers are big-endian.
static struct __attribute__((packed)) {
    uint8_t type_flags_sequence[13], first_header[2];
    uint32_t first_ledger;
    uint8_t last_header[2];
    uint32_t last_ledger;
    uint8_t invoice_header[2];
    Hash invoice;
    uint8_t amount_header;
    uint64_t amount;
    uint8_t fee_header;
    uint64_t fee;
    uint8_t no_key[35], account_header[2];
    Account account;
    uint8_t destination_header[2];
    Account destination;
    uint8_t emit_details[138], memo_header[4];
    char memo_type[sizeof(RECEIPT_TYPE) - 1];
    uint8_t receipt_header[2];
    struct __attribute__((packed)) {
        uint8_t status, reason, proofs;
        Hash job_hash, cref;
        uint64_t amount;
        uint32_t time;
        Account desk, paid_to;
    } receipt;
    uint8_t end[2];
} payment = {
    .type_flags_sequence = {0x12, 0, PAYMENT, 0x22, 0x80, 0, 0, 0, 0x24},
    .first_header = {0x20, 0x1A},
    .last_header = {0x20, 0x1B},
    .invoice_header = {0x50, 0x11},
    .amount_header = 0x61,
    .amount = 0x40,
    .fee_header = 0x68,
    .fee = 0x40,
    .no_key = {0x73, 33},
    .account_header = {0x81, sizeof(Account)},
    .destination_header = {0x83, sizeof(Account)},
    .memo_header = {0xF9, 0xEA, 0x7C, sizeof payment.memo_type},
    .memo_type = RECEIPT_TYPE,
    .receipt_header = {0x7D, sizeof payment.receipt},
    .end = {0xE1, 0xF1},
};

enum { ENTRY_SLOT = 1, FIELD_SLOT };

// number_in reads a number or an amount of XAH from ENTRY_SLOT, or gives the fallback.
INLINE int64_t number_in(uint32_t field, int64_t fallback) {
    if (slot_subfield(ENTRY_SLOT, field, FIELD_SLOT) != FIELD_SLOT)
        return fallback;
    int64_t number = slot(0, 0, FIELD_SLOT);
    return number < 0 ? fallback : (int64_t)(number & ~NATIVE);
}

// fee_balance is what the account holds beyond its reserve and what it owes.
INLINE int64_t fee_balance(const Account *self) {
    static uint8_t keylet[KEYLET_SIZE];
    // A ledger has one pair of these fields or the other, or at its genesis no such entry.
    int64_t base = 1000000, increment = 200000;
    util_keylet(WHOLE(keylet), KEYLET_FEES, 0, 0, 0, 0, 0, 0);
    slot_set(WHOLE(keylet), ENTRY_SLOT);
    base = number_in(RESERVE_BASE_DROPS, number_in(RESERVE_BASE, base));
    increment = number_in(RESERVE_INCREMENT_DROPS, number_in(RESERVE_INCREMENT, increment));

    util_keylet(WHOLE(keylet), KEYLET_ACCOUNT, self, sizeof *self, 0, 0, 0, 0);
    REQUIRE(slot_set(WHOLE(keylet), ENTRY_SLOT) == ENTRY_SLOT, "cannot read its account");
    return number_in(BALANCE, 0) - base - increment * number_in(OWNER_COUNT, 0) - (int64_t)desk.owed;
}

// pay emits the amount, less any fee that the desk does not cover, with a receipt made from job.
INLINE void pay(Payout *payout, const Account *self, const Account *payee, const Hash *cref, uint64_t amount,
                int64_t spare, uint32_t ledger, uint32_t now) {
    payment.first_ledger = __builtin_bswap32(ledger + 1);
    payment.last_ledger = __builtin_bswap32(ledger + PAYOUT_WINDOW);
    payment.invoice = payment.receipt.cref = *cref;
    payment.account = payment.receipt.desk = *self;
    payment.destination = payment.receipt.paid_to = *payee;
    payment.receipt.status = job.status;
    payment.receipt.reason = job.reason;
    payment.receipt.proofs = job.proofs;
    payment.receipt.job_hash = job.hash;
    payment.receipt.amount = __builtin_bswap64(amount);
    payment.receipt.time = __builtin_bswap32(now);
    etxn_reserve(1);
    REQUIRE(etxn_details(WHOLE(payment.emit_details)) == sizeof payment.emit_details, "cannot emit the payout");

    int64_t fee = etxn_fee_base(WHOLE(payment));
    REQUIRE(fee > 0, "cannot emit the payout");
    int64_t allowance = spare >= FEE_SPARE + FEE_ALLOWANCE ? FEE_ALLOWANCE : 0;
    payout->desk_fee = fee < allowance ? fee : allowance;
    payout->payee_fee = fee - payout->desk_fee;
    payout->last_ledger = ledger + PAYOUT_WINDOW;
    REQUIRE(amount > payout->payee_fee, "the payout would not cover its fee");
    desk.owed += payout->desk_fee;

    payment.amount = __builtin_bswap64((amount - payout->payee_fee) | NATIVE);
    payment.fee = __builtin_bswap64(fee | NATIVE);
    REQUIRE(emit(WHOLE(payout->hash), WHOLE(payment)) == sizeof(Hash), "cannot emit the payout");
}

// drop_lapsed forgets a payout that can no longer arrive. One that got into a ledger, paid or not,
// has been cleared by cbak, so one that is still recorded after its window moved no money.
INLINE void drop_lapsed(Payout *payout, int64_t spare, uint32_t ledger) {
    if (payout->last_ledger) {
        REQUIRE(ledger > payout->last_ledger + 1, "a payout is on its way");
        // Without spare reserve cbak may have failed to write, and then silence proves nothing.
        REQUIRE(spare >= 0, "its fee balance needs a top-up first");
        desk.owed -= payout->desk_fee;
        clear_payout(payout);
    }
}
